// @plan etcd=3.7 since=3.7 seconds=45 cores=0.9
// `node up` with other settings, on a service that a real systemd runs. These use only the released interface.
import assert from "node:assert/strict";
import { namespaceTest } from "../../rig/namespace.ts";
import { onServers } from "../../rig/systemd.ts";

const DIR = "/var/lib/quorate-node";
const QUOTA = (bytes) => `--etcd-arg=--quota-backend-bytes=${bytes}`;
const RESERVE = "quorate maintenance begin $(hostname) --holder me --allow-outage";
const RELEASE = "quorate maintenance end $(hostname) --holder me";
const settingsOf = async (server) => (await server.run("quorate node status --json")).json().settings.join(" ");

const CASES = {
  async "settings that do not serve are taken back, and so is the reservation"(server) {
    await server.run("quorate node up");
    const before = await settingsOf(server);
    const slips = [
      ["--etcd-arg=--quota-backend-byts=1", 1, /flag provided but not defined.*back on its earlier settings/],
      ["--listen 127.0.0.1:2379", 2, /cannot listen on 127.0.0.1:2379.*back on its earlier settings/],
    ];
    for (const [flags, code, message] of slips) {
      assert.match((await server.run(`quorate node up ${flags}`, code)).stderr, message);
      assert.deepEqual(
        (await server.run("quorate wait --timeout 30s >&2; quorate maintenance list --json")).json().reservations,
        [],
      );
      assert.equal((await server.run("quorate node up --json")).json().changed, false);
      assert.equal(await settingsOf(server), before);
    }
    assert.match((await server.run(`quorate node up --dry-run ${QUOTA(3e9)}`)).stderr, /would have the node try/);
    await server.run(`quorate node up ${QUOTA(3e9)} --snapshot-to /srv/new; ps -C etcd -o args= | grep -q =3000000000`);
  },

  async "a node up that is refused leaves nothing behind"(server) {
    await server.run(`quorate node up; ${RESERVE}`);
    await server.run("printf '[default]\\naws_access_key_id=a\\naws_secret_access_key=hunter2\\n' > keys");
    const traces = `cat /etc/systemd/system/quorate-node.service.d/*; ls /srv; grep -rls hunter2 ${DIR} || true`;
    const before = (await server.run(traces)).stdout;
    for (const flags of ["--snapshot-to /srv/new", "--s3-credentials-file keys"]) {
      await server.run(`quorate node up ${QUOTA(3e9)} ${flags} --timeout 6s`, 4);
      assert.equal((await server.run(traces)).stdout, before);
    }
  },

  async "the request of a node up that was killed overwrites no newer settings"(server) {
    await server.run(`
      quorate node up; ${RESERVE}
      quorate node up ${QUOTA(4e9)} 2> log > /dev/null &
      until grep -q 'waiting: .* me' log; do sleep 0.1; done; kill -KILL $!
      systemctl stop quorate-node; quorate node up ${QUOTA(5e9)} --timeout 1m; ${RELEASE}; quorate node restart`);
    assert.match(await settingsOf(server), /=5000000000/);
  },

  async "root grants nothing that only the service's own file names"(server) {
    await server.run(`quorate node up; cp ${DIR}/settings.json saved`);
    for (
      const flag of ["--snapshot-to=/etc/planted", "--plain-listen=unix:///etc/planted/sock", "--plain-group=disk"]
    ) {
      await server.run(`sed 's|"flags": \\[|&"${flag}",|' saved > ${DIR}/settings.json`);
      assert.match((await server.run("quorate node up", 5)).stderr, /only the service's own saved settings ask for/);
      await server.run(
        "[ ! -e /etc/planted ]; ! grep -r 'planted\\|Supplementary' /etc/systemd/system/quorate-node.service.d",
      );
    }
    await server.run(`cat saved > ${DIR}/settings.json; quorate node up --plain-group disk; quorate node up`);
    await server.run(`ln -s /etc/shadow ${DIR}/datastore`);
    assert.match((await server.run("quorate node up --snapshot-keep 9", 5)).stderr, /datastore" is a link/);

    // A token that is damaged under the running node is mended with no stop.
    const etcd = (await server.run("pgrep -x etcd")).stdout;
    await server.run(`rm ${DIR}/datastore; cp ${DIR}/token token; quorate token new > ${DIR}/token`);
    assert.equal(
      (await server.run(`quorate node up >&2; cmp token ${DIR}/token; pgrep -x etcd`)).stdout,
      etcd,
    );
  },

  "etcd's folder may be a link to another place, which the service can write to": async (server) => {
    await server.run(`install -d -m 700 ${DIR}; ln -s /srv/etcd ${DIR}/etcd; install -d -m 700 /srv/etcd`);
    await server.run(`systemd-sysusers --inline "u quorate -"; chown quorate: /srv/etcd; quorate node up`);
    await server.run("echo kept | quorate kv put key; quorate node restart; quorate node leave --force");
    await server.run(`test -L ${DIR}/etcd; ls /srv/etcd/aside/*/member/snap/db`);
  },
};

namespaceTest("node up changes a running node's settings", (t) => onServers(t, CASES));
