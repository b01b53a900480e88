// @plan etcd=3.7 seconds=33 cores=0.35
// What a shell, and the programs around it, can do to a command.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { EtcdClient } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { mustRun, run } from "../../rig/process.ts";
import { startProxy } from "../../rig/proxy.ts";
import { quorate, quorateBinary } from "../../rig/quorate.ts";

const NOT_BLOCKING = "perl -MFcntl -e 'fcntl(STDOUT, F_SETFL, O_NONBLOCK) or die; exec @ARGV'";

Deno.test("a shell's surroundings", async (t) => {
  await using cluster = await startCluster({ size: 1 });
  const { folder, members: [member] } = cluster;
  const env = { QUORATE_ENDPOINTS: member.clientUrl, QUORATE_PRESET: "none" };
  /** The script has quorate as $0. */
  const shell = (script) => run("bash", ["-o", "pipefail", "-c", script, quorateBinary()], { cwd: folder.path, env });
  const value = randomBytes(1_000_000);
  using etcd = new EtcdClient(member.clientUrl);
  await etcd.put("big", value);

  await t.step("CMD gets three descriptors, and writes to stderr", async () => {
    const command = `sh -c 'echo hello; cd /proc/self/fd; for n in *; do [ ! -e $n ] || echo open $n; done'`;
    const result = await shell(`"$0" maintenance run m1 --allow-outage --no-restart -- ${command} 7>lock 42<lock`);
    assert.equal(result.code, 0, result.stderr);
    assert.deepEqual(result.stderr.match(/^(hello|open.*)$/gm), ["hello", "open 0", "open 1", "open 2"]);
    assert.match(result.stdout, /^the maintenance of m1 .* is done\n$/);
  });

  await t.step("output is whole through a pipe that does not block", async () => {
    const result = await shell(`${NOT_BLOCKING} "$0" kv get big --timeout 0 | dd bs=97 status=none`);
    assert.equal(result.code, 0, result.stderr);
    assert.ok(value.equals(result.stdoutBytes));
  });

  await t.step("--timeout and SIGTERM end a wait for a reader", async () => {
    const stalled = "rm -f pipe; mkfifo pipe; exec 3<>pipe";
    assert.equal((await shell(`${stalled}; "$0" kv list --timeout 3s >pipe`)).code, 4);
    assert.equal(
      (await shell(`${stalled}; "$0" kv get big --timeout 0 >pipe & head -c1 <&3; kill $!; wait $!`)).code,
      143,
    );
  });

  await t.step("--timeout ends a wait for a file", async () => {
    const fifo = folder.file("fifo");
    await mustRun("mkfifo", [fifo]);
    const commands = [
      "health --cacert",
      "health --user u --password-file",
      "kv get k --encryption-config",
      "bootstrap check --dir . --token-file",
      `proxy --listen unix://${folder.file("socket")} --supervisor-cacert`,
    ];
    await Promise.all(commands.map(async (words) => {
      const { code, stderr } = await quorate([...words.split(" "), fifo, "--timeout", "1s"], { env });
      assert.deepEqual([code, /pipe with no writer/.test(stderr)], [4, true], `${words}: ${stderr}`);
    }));
    await mustRun("mkfifo", [folder.file("state.json")]);
    await using proxy = await startProxy(cluster, [], { stateDir: folder.path });
    assert.match(proxy.log(), /ignoring the state file.*not a regular file/);
  });

  await t.step("a change whose result cannot be printed is still exit 0, unless the result is needed", async () => {
    const begun = await shell(`"$0" maintenance begin m1 --allow-outage >/dev/full`);
    assert.deepEqual([begun.code, /the change is made/.test(begun.stderr)], [0, true], begun.stderr);
    assert.equal((await quorate(["maintenance", "end", "m1", "--json"], { env })).json().changed, true);
    const added = await shell(`"$0" member add m2 --peer-urls http://${cluster.freeAddress()}:2380 >/dev/full`);
    assert.deepEqual([added.code, /no space left.*is left as a learner/.test(added.stderr)], [1, true], added.stderr);
  });

  await t.step("etcdctl's settings that are not followed are named when they may be the cause", async () => {
    const theirs = { ETCDCTL_ENDPOINT: "http://root:hunter2@etcd", ETCDCTL_WRITE_OUT: "json" };
    const failed = await quorate(["health", "--endpoints", `${member.host}:1`], { env: theirs });
    assert.equal(failed.stderr, "warning: ETCDCTL_ENDPOINT is set, but is not followed; give --endpoints\n");
    assert.equal((await quorate(["kv", "list", "--count"], { env: { ...env, ...theirs } })).stderr, "");
  });

  await t.step("no error repeats what may be a secret", async () => {
    const lines = [
      ["kv", "put", "key", "hunter2"],
      ["health", "-phunter2"],
      ["health", "--user", "root", "--password-file", "hunter2"],
      ["health", "--server", `${member.host}:1`, "--token-file", "a/hunter2"],
      ["health", "--cacert", " -----BEGIN CERTIFICATE-----\nhunter2"],
    ];
    for (const args of lines) {
      const { code, stdout, stderr } = await quorate([...args, "--json"]);
      assert.deepEqual([code, /hunter2/.test(stdout + stderr)], [2, false], stderr);
    }
  });
});

Deno.test("a member's name stays text in the metrics", async () => {
  await using cluster = await startCluster({ size: 1, start: false });
  const [member] = cluster.members;
  const name = "a\x1b[31m\rb";
  await member.start({ flags: [`--name=${name}`, `--initial-cluster=${name}=${member.peerUrl}`] });
  await using proxy = await startProxy(cluster);
  await proxy.child.waitFor("the name", async () => (await proxy.metrics()).includes('member="a\\\\x1b[31m\\\\x0db"'));
});

Deno.test("members that advertise addresses of no use here are looked after at their first endpoints", async () => {
  await using cluster = await startCluster({
    size: 3,
    start: false,
    flags: ["--advertise-client-urls=http://127.0.0.1:1"],
  });
  await cluster.start();
  const defrag = await quorate(["defrag", "--json", ...cluster.quorateFlags]);
  assert.deepEqual(defrag.json().members?.map(({ result }) => result), Array(3).fill("defragmented"), defrag.stderr);
  const alone = await quorate(["defrag", "m1", "--force", "--json", "--endpoints", cluster.endpoints[0]]);
  assert.match(alone.json().members[0].problem, /may be a proxy; give one endpoint for each voter/);
});
