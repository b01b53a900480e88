// @plan etcd=3.7 since=3.7 seconds=200 cores=0.9
// From three empty machines with the .deb and etcd's tarballs, by the README's own lines, under a real systemd.
import assert from "node:assert/strict";
import { join } from "node:path";
import { ownArchitecture } from "../../../scripts/build/architecture.ts";
import { makeDeb } from "../../../scripts/package/archives.ts";
import { packagedFile } from "../../../scripts/package/contents.ts";
import { etcdRelease } from "../../../scripts/tools/etcd.ts";
import { repositoryRoot } from "../../../scripts/tools/store.ts";
import { startApiserver, startConfigMapWriter } from "../../rig/apiserver.ts";
import { blocksFor } from "../../rig/manual.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { startLan } from "../../rig/nodes.ts";
import { mustRun } from "../../rig/process.ts";
import { startPrometheus } from "../../rig/prometheus.ts";
import { quorateBinary } from "../../rig/quorate.ts";
import { bootServer, runOn as on } from "../../rig/systemd.ts";
import { tempFolder } from "../../rig/temp.ts";
import { until } from "../../rig/wait.ts";

/** Laid out like etcd's own. */
async function makeTarball(folder, { version, etcd, etcdctl, etcdutl }) {
  const name = `etcd-v${version}-linux-${ownArchitecture}`;
  const script =
    `mkdir ${name}; ln -s "$@" ${name}; tar -ch ${name} | gzip -1 > ${name}.tar.gz; rm -r ${name}; sha256sum ${name}.tar.gz >> SHA256SUMS`;
  await mustRun("sh", ["-ec", script, "sh", etcd, etcdctl, etcdutl], { cwd: folder });
}

namespaceTest(
  "from empty machines to a watched cluster, and through an upgrade, a downgrade and reboots",
  async (t) => {
    using shared = tempFolder();
    using work = tempFolder();
    Deno.chmodSync(shared.path, 0o755);
    const [older, newer] = [await etcdRelease("3.6"), await etcdRelease("3.7")];
    const files = {
      "bin/quorate": Deno.readFileSync(quorateBinary()),
      "lib/sysusers.d/quorate.conf": packagedFile("quorate.sysusers"),
    };
    const [deb] = await Promise.all([
      makeDeb({ architecture: ownArchitecture, files, date: new Date() }, work.path, shared.path),
      makeTarball(shared.path, older).then(() => makeTarball(shared.path, newer)),
    ]);
    await using _lan = await startLan();
    await using held = new AsyncDisposableStack();
    const servers = [];
    for (const number of [1, 2, 3]) servers.push(held.use(await bootServer(number, shared.path)));
    const [a, b] = servers;
    const onAll = (script) => Promise.all(servers.map((server) => on(server, script)));
    /** The tarballs take the place of the download. */
    const block = (key, { version }) =>
      blocksFor(key)[0].script.replace(/etcd install [\d.]+/, `etcd install ${version} --from /mnt`);

    await t.step("the README's lines give a cluster with backups and metrics", async () => {
      await onAll(`rm -f /usr/bin/etcd*; dpkg --install /mnt/${deb}`);
      assert.match((await on(a, "quorate node up", 2)).stderr, /quorate etcd install VERSION/);
      const [first, ...rest] = block("README: quorate token new", older).split("\n");
      await on(a, `${first}\ncp token /mnt`);
      await onAll(`cp -n /mnt/token . || true\n${rest.join("\n")}`);
      await until("a snapshot", async () => (await on(a, "quorate node status --json")).json().backups.newestSnapshot);
      await on(a, "quorate snapshot drill; quorate doctor --skip disk,network,leader");
    });

    // Each dials its own node's socket, from outside that machine.
    const socketOf = ({ pid }) => `unix:///proc/${pid}/root/run/quorate/etcd.sock`;
    await onAll("quorate node up --journal");
    await on(a, "quorate cert issue app --out /etc/app --on-renew true");
    const api = held.use(await startApiserver({ etcdUrl: socketOf(a) }));
    const underLoad = async (work) => {
      await using writer = startConfigMapWriter(api, { pauseMs: 25 });
      await writer.waitForWrites(5);
      await work();
      await writer.waitForWrites(5);
      await writer.stop();
      assert.deepEqual(writer.failures, []);
      console.log(`${writer.acknowledged.length} writes, and none failed`);
    };
    const status = async () => (await on(b, "quorate wait && quorate status --json")).json();

    await t.step("each query of the dashboard has an answer in a real Prometheus", () =>
      underLoad(async () => {
        await using prometheus = await startPrometheus([1, 2, 3].map((number) => `10.0.0.${number}:23791`));
        const { panels } = JSON.parse(Deno.readTextFileSync(join(repositoryRoot, "docs/dashboard.json")));
        const queries = panels.flatMap(({ targets }) => targets.map(({ expr }) => expr));
        assert.ok(queries.length > 20);
        for (const query of queries) {
          const expression = query.replaceAll("$job", "quorate").replaceAll("$__rate_interval", "30s");
          await until(query, async () => {
            const values = await prometheus.query(expression);
            return values.length > 0 && values.every(Number.isFinite);
          }, { timeoutMs: 45_000, intervalMs: 500 });
        }
        assert.deepEqual(await prometheus.query('sum(etcd_server_is_leader{job="quorate"})'), [1]);
      }));

    await t.step("it goes from 3.6 to 3.7 and back", () =>
      underLoad(async () => {
        await onAll(block("upgrade-etcd: quorate node restart --etcd", newer));
        await until("the cluster's version", async () => (await status()).clusterVersion === "3.7");
        const back = block("upgrade-etcd: quorate node restart --downgrade", older);
        assert.match((await on(a, back.replace(" --downgrade", ""), 5)).stderr, /node restart --downgrade/);
        await on(a, back);
        assert.equal((await status()).downgradeTo, "3.6");
        assert.match(
          (await on(a, block("upgrade-etcd: quorate node restart --etcd", newer), 5)).stderr,
          /--cancel-downgrade/,
        );
        await onAll(back);
        const { members, clusterVersion } = await until("the downgrade's end", async () => {
          const now = await status();
          return now.downgradeTo === null && now;
        });
        assert.deepEqual([clusterVersion, members.map(({ version }) => version)], [
          "3.6",
          Array(3).fill(older.version),
        ]);
      }));

    await t.step("each node gives its own reservation back after a reboot, and not after a mere restart", async () => {
      const begin = blocksFor("reboot: quorate maintenance begin")[0].script.replace(/&& systemctl reboot/, "");
      const reservations = async () =>
        (await on(a, "quorate wait && quorate maintenance list --json")).json().reservations;
      await underLoad(async () => {
        await on(b, `${begin}\nsystemctl restart quorate-node; quorate node up`);
        assert.equal((await reservations()).length, 1);
        // It begins again before its node is back, so that reservation is for the next reboot.
        await on(b, "systemctl disable quorate-node");
        await b.reboot("shutdown");
        await on(b, "quorate maintenance begin cp2 --timeout 30s; systemctl enable quorate-node; quorate node up");
        assert.equal((await reservations()).length, 1);
        await Promise.all(servers.slice(1).map((server) => on(server, begin).then(() => server.reboot("shutdown"))));
        await until("the last release", async () => (await reservations()).length === 0, { timeoutMs: 60_000 });
      });
      await api.restart({ etcdUrl: socketOf(b) });
      await underLoad(async () => {
        await on(a, begin).then(() => a.reboot("shutdown"));
        await until("the release", async () => (await status()).reservations.length === 0, { timeoutMs: 60_000 });
      });
    });
  },
);
