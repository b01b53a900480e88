// @plan etcd=3.7 seconds=6 cores=0.35
import assert from "node:assert/strict";
import { startCluster } from "../../rig/cluster.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { quorate, quorateBinary } from "../../rig/quorate.ts";

namespaceTest("a bare command that only reads falls back on the service's settings", async (t) => {
  await using cluster = await startCluster({ size: 1, tls: true });
  const { ca, cert, key } = cluster.tls!;
  const settings = `# A comment\nQUORATE_ENDPOINTS=${cluster.members[0].host}\nQUORATE_CACERT="${ca}"\n` +
    `export QUORATE_CERT='${cert}'\nQUORATE_KEY=${key}\nQUORATE_LISTEN=127.0.0.1:23790\nQUORATE_JSON=true\n`;
  const bare = (file: string, ...args: string[]) => {
    cluster.folder.write("default/quorate", file);
    const script = 'mount --bind "$0" /etc/default && exec "$@"';
    const words = ["--mount", "sh", "-c", script, cluster.folder.file("default"), quorateBinary(), ...args];
    return quorate(words, { binary: "unshare" });
  };

  await t.step("it takes only how to reach the cluster, and says so", async () => {
    using _other = Deno.listen({ hostname: "127.0.0.1", port: 2379 });
    const { code, stdout, stderr } = await bare(settings, "health");
    assert.equal(code, 0, stderr);
    assert.match(stdout, new RegExp(`^healthy: cluster ${cluster.id}`));
    assert.match(
      stderr,
      /using the service's settings in \/etc\/default\/quorate/,
    );
    assert.equal((await bare(settings, "health", "--cluster-id", "1")).code, 5, "a flag still counts");
  });

  await t.step("not for a change, a named address, or a file that names nothing", async () => {
    const results = [
      await bare(settings, "kv", "delete", "/key"),
      await bare(settings, "health", "--endpoints", "127.0.0.1:2379"),
      await bare("#QUORATE_ENDPOINTS=10.0.0.1\n", "health"),
    ];
    for (const { code, stderr } of results) {
      assert.deepEqual([code, /service's settings/.test(stderr)], [4, false], stderr);
    }
  });

  await t.step("a file that cannot be used is named, with the reason", async () => {
    const { code, stderr } = await bare(settings.replace(key, `${key}.gone`), "health");
    assert.equal(code, 4);
    assert.match(stderr, /settings in \/etc\/default\/quorate cannot be used: .*\.gone/);
  });
});
