// @plan etcd=3.7 since=3.7 seconds=36 cores=0.4
// A node's service, under a real systemd, with its backups in a real S3 server.
import assert from "node:assert/strict";
import { etcdRelease } from "../../../scripts/tools/etcd.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { startLan } from "../../rig/nodes.ts";
import { quorateBinary } from "../../rig/quorate.ts";
import { S3_KEYS, startS3 } from "../../rig/s3.ts";
import { bootServer } from "../../rig/systemd.ts";
import { tempFolder } from "../../rig/temp.ts";
import { until } from "../../rig/wait.ts";

const credentials = (secret) =>
  `\ufeff[backups]\r\naws_access_key_id = ${S3_KEYS.accessKeyId} \r\naws_secret_access_key=${secret}\r\n`;

namespaceTest("node up proves that the service can save, and gives it its keys", async (t) => {
  using shared = tempFolder();
  Deno.chmodSync(shared.path, 0o755);
  const { etcd, etcdutl } = await etcdRelease("3.7");
  for (const [name, path] of Object.entries({ quorate: quorateBinary(), etcd, etcdutl })) {
    Deno.copyFileSync(path, shared.file(name));
  }
  shared.write("keys", credentials(S3_KEYS.secretAccessKey), 0o600);
  shared.write("wrong-keys", credentials("wrong"), 0o600);
  await using _lan = await startLan();
  await using s3 = await startS3("10.0.0.254");
  await using server = await bootServer(1, shared.path);
  const run = async (script, code = 0) => {
    const result = await server.shell(script);
    assert.equal(result.code, code, `${script}\n${result.stdout}${result.stderr}`);
    return result;
  };
  await run("ln -s /mnt/quorate /mnt/etcd /mnt/etcdutl /usr/local/bin");
  const up = `quorate node up --journal --snapshot-to s3://backups/etcd --s3-endpoint ${s3.url}`;

  await t.step("keys that only the operator's shell has, wrong keys and a foreign folder are refused", async () => {
    const shell = Object.entries(s3.env).map(([name, value]) => `${name}=${value}`).join(" ");
    assert.match((await run(`${shell} ${up}`, 2)).stderr, /give --s3-credentials-file/);
    assert.match((await run(`${up} --s3-credentials-file /mnt/wrong-keys`, 2)).stderr, /cannot save its backups/);
    assert.match((await run("mkdir /srv/roots; quorate node up --snapshot-to /srv/roots", 2)).stderr, /may not write/);
    await run("systemctl is-active quorate-node", 3);
  });

  await t.step("with the file, the service saves, and root's commands use its keys", async () => {
    await run(`${up} --s3-credentials-file /mnt/keys`);
    Deno.removeSync(shared.file("keys"));
    await until(
      "the first snapshot",
      async () => (await run("quorate node status --json")).json().backups.newestSnapshot,
      { intervalMs: 500 },
    );
    assert.equal((await run("quorate node up --json")).json().changed, false);
    assert.match((await run("quorate snapshot save")).stdout, /^s3:\/\/backups\/etcd\/quorate-cp1-/);
    await run("quorate snapshot verify");
    const { compared, ca } = (await run("quorate snapshot drill --json")).json();
    assert.deepEqual([compared, ca], [true, "opened"]);
  });

  await t.step("the secret is in one private file, and nowhere else", async () => {
    const places = "/etc/systemd /etc/default /var/lib/quorate-node /var/tmp /proc/[0-9]*/environ /proc/[0-9]*/cmdline";
    shared.write("secret", S3_KEYS.secretAccessKey, 0o600);
    const { stdout } = await run(
      `journalctl | grep -Ff /mnt/secret || grep -rlsFf /mnt/secret ${places} | xargs stat -c '%a %n'`,
    );
    assert.equal(stdout, "600 /var/lib/quorate-node/s3-credentials\n");
  });

  await t.step("a stop of the service loses no write, and an empty machine is reset from the bucket", async () => {
    shared.write("keys", credentials(S3_KEYS.secretAccessKey), 0o600);
    await run(`echo last | quorate kv put key; systemctl stop quorate-node
      cp /var/lib/quorate-node/token token; rm -r /var/lib/quorate-node
      quorate node reset --from s3://backups/etcd --s3-endpoint ${s3.url} --s3-credentials-file /mnt/keys --token-file token
      quorate node up`);
    assert.equal((await run("quorate kv get key")).stdout, "last\n");
  });
});
