// @plan etcd=3.7 since=3.7 seconds=110 cores=0.8
// Other tests load this machine, so `doctor` leaves out what it times. The production guide's cluster: two networks and disks of their own, with nothing but `node up --config`.
import assert from "node:assert/strict";
import { FENCED, manualPages } from "../../rig/manual.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { onServers, startSite } from "../../rig/systemd.ts";
import { until } from "../../rig/wait.ts";

const FILE = [...manualPages().get("docs/guides/production.md").matchAll(FENCED)].map((match) => match[3])
  .find((text) => text.startsWith("# /etc/quorate/node.yaml"));
const UP = "quorate node up --config /etc/quorate/node.yaml";
const json = async (server, command, code) => (await server.run(`${command} --json`, code)).json();
const refusal = async (server, script, code = 5) => (await server.run(script, code)).stderr;

namespaceTest("a cluster with two networks and disks of its own", async (t) => {
  await using site = await startSite();
  const servers = await Promise.all([1, 2, 3].map((number) => site.boot(number)));
  const [first, second, third] = servers;
  await first.run("quorate token new > /mnt/token");
  // The second is saved as on Windows, and the third by hand.
  const savedAs = [
    (text) => text,
    (text) => `\ufeff${text.replaceAll("\n", "\r\n")}`,
    (text) => text.replace(/: (\/.*)/g, ':   "$1 "  '),
  ];
  await Promise.all(servers.map((server, index) => {
    site.shared.write(server.name, savedAs[index](FILE.replace(/(client-address:.*10\.0\.1\.)1/, `$1${index + 1}`)));
    return server.run(`install -D /mnt/${server.name} /etc/quorate/node.yaml; cp /mnt/token /etc/quorate; ${UP}`);
  }));

  await t.step("each is where its file says, and doctor finds nothing", async () => {
    const settings = await Promise.all(
      servers.map(async (server) => (await json(server, "quorate node settings")).settings),
    );
    const common = settings.map(({ name: _, "client-address": __, ...rest }) => rest);
    assert.deepEqual(common.slice(1), [common[0], common[0]]);
    const { members } = await json(first, "quorate wait >&2; quorate member list");
    const own = members.find(({ name }) => name === "cp2");
    assert.deepEqual([own.peerUrls, own.clientUrls], [["https://10.0.0.2:2380"], ["https://10.0.1.2:2379"]]);
    await second.run("ls /srv/fast/member/snap/db /srv/faster/wal/*.wal; ! ss -Hltn | grep -w 10.0.0.2:2379");
    await second.run("echo kept | quorate kv put key; quorate doctor --skip disk,network,leader");
    assert.equal((await json(second, UP)).changed, false);
    assert.equal(
      (await json(second, "quorate node settings > printed; quorate node up --config printed")).changed,
      false,
    );
  });

  await t.step("a rolling reboot", async () => {
    for (const server of servers) {
      await server.reboot("shutdown");
      await until("the node", async () => (await server.shell("quorate node status; quorate health")).code === 0, {
        intervalMs: 1000,
        timeoutMs: 90_000,
      });
    }
  });

  await t.step("a node that differs is told so, and doctor and node list show it", async () => {
    const other = "quorate node up --unset journal --etcd-arg=--max-txn-ops=256";
    const { changes } = await json(third, `${other} --dry-run`);
    assert.deepEqual(changes.at(-1), { flag: "--journal", before: ["true"], after: [] });
    assert.match(await refusal(third, `${other} --etcd-arg=--no-such --dry-run`, 1), /not defined: -no-such/);
    assert.match(
      await refusal(third, other, 0),
      /drops the saved --etcd-arg --quota[^]*differ: --journal is true on cp1, cp2/,
    );
    const differs = await until("the entry", async () => {
      const { nodes } = await json(first, "quorate node list");
      return nodes[2].differs.length > 0 && nodes.map(({ differs }) => differs);
    });
    assert.deepEqual(differs, [[], [], ["--journal", "--max-txn-ops", "--quota-backend-bytes"]]);
    const { findings } = await json(first, "quorate doctor", 3);
    assert.equal(findings.filter(({ check }) => check === "settings").length, 3);
    await third.run(UP);
  });

  await t.step("ports change on a running cluster, and folders by the printed steps", async () => {
    await second.run("quorate node up --client-port 12379 --peer-port 12380; quorate wait");
    await first.run("quorate member list | grep '10.0.0.2:12380.*10.0.1.2:12379'");
    assert.match(await refusal(second, "quorate node up --unset peers"), /could not reach this member at 127.0.0.1/);
    const move = "quorate node up --data-dir /srv/moved --unset wal-dir";
    const steps = /and run: (.*); then this command again/.exec(await refusal(second, move))[1];
    const { id } = await json(second, "quorate member id --self");
    await second.run(`mkdir /srv/moved; ${steps}; ${move}; quorate maintenance end --self; ls /srv/moved/member/wal`);
    assert.equal((await json(second, "quorate member id --self")).id, id);
  });

  await t.step("a reset, and the others join again", async () => {
    for (const server of [second, third]) await server.run("systemctl stop quorate-node");
    await first.run("quorate node reset --lost cp2,cp3; ls /srv/faster/aside/*/*.wal; test ! -e /srv/fast/member/wal");
    await Promise.all([second.run("quorate node up --rejoin"), third.run(`${UP} --rejoin`)]);
    await third.run("quorate wait; quorate kv get key | grep kept");
  });
});

const CASES = {
  async "a settings file that is wrong is refused by name, and one that leaves out encryption too"(server) {
    const slips = [
      ["data_dir: /srv/fast", /unknown key "data_dir"; write data-dir/],
      ["snapshot-keep: many", /node.yaml.*--snapshot-keep/],
      ["name: a\\nname: b", /look at line 2/],
      ["name: [a, b]", /one value under name/],
      ["peers:", /no value under peers/],
      ["- name", /must have lines like/],
    ];
    for (const [text, message] of slips) {
      assert.match(
        await refusal(server, `printf -- '${text}' > node.yaml; quorate node up --config node.yaml`, 2),
        message,
      );
    }
    const recipient = "age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p";
    await server.run(
      `quorate node up --name 010 --encrypt-to ${recipient} --snapshot-keep 9; echo 'san: a.example' > node.yaml`,
    );
    assert.match(await refusal(server, "quorate node up --config node.yaml"), /--unset encrypt-to/);
    const { settings } = await json(
      server,
      "quorate node up --config node.yaml --unset encrypt-to >&2; quorate node settings",
    );
    assert.deepEqual(settings, { san: ["a.example"], name: "010", etcd: "/usr/local/bin/etcd" });
  },

  async "behind NAT, and with a disk that is away"(server) {
    await server.run(
      "quorate node up --address 192.0.2.1 --bind-address 0.0.0.0 --client-address 10.0.0.2 --wal-dir /srv/faster",
    );
    await server.run(
      "quorate member list | grep 192.0.2.1:2380; systemctl stop quorate-node; mount --move /srv/faster /srv/fast",
    );
    assert.match(await refusal(server, "quorate node up --timeout 10s", 4), /nothing is mounted at "\/srv\/faster"/);
    await server.run("systemctl stop quorate-node; mount --move /srv/fast /srv/faster; quorate node up");
  },

  async "a node takes the proxy's place, and draws no change away from another etcd"(server) {
    await server.run(`
      printf '[Service]\\nType=notify\\nExecStart=/usr/local/bin/quorate proxy\\n[Install]\\nWantedBy=multi-user.target\\n' \\
        > /etc/systemd/system/quorate.service
      systemctl enable --now quorate; quorate node up --node-dir /srv/node --address 10.0.0.3
      echo ours | quorate kv put key; quorate node status; ! systemctl is-enabled quorate`);
    await server.run("systemd-run etcd --data-dir /srv/other; quorate wait --preset none");
    assert.match(await refusal(server, "quorate kv delete key", 2), /choose with --preset node/);
    await server.run("quorate kv get key | grep ours; quorate kv delete key --node-dir /srv/node");
  },
};

namespaceTest("a lone node's settings", (t) => onServers(t, CASES));
