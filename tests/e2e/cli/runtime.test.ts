// @plan etcd=3.7 seconds=8 cores=0.5
// What the runtime, or its TLS library, would do or say by itself.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { startCluster } from "../../rig/cluster.ts";
import { createCompany, KEYS } from "../../rig/company.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { startProxy } from "../../rig/proxy.ts";
import { isOfflineBuild, quorate } from "../../rig/quorate.ts";
import { tempFolder } from "../../rig/temp.ts";

const DEBUGGER_PORT = 9229;

namespaceTest("SIGUSR1 opens no debugger and ends nothing, and TLS keys are written nowhere", async () => {
  await using cluster = await startCluster({ size: 1, tls: true });
  await using proxy = await startProxy(cluster);
  const env = { SSLKEYLOGFILE: cluster.folder.file("keys") };
  // The runtime begins to listen for the signal half a second after its start, and each command takes a part of that.
  for (let round = 0; round < 8; round++) {
    Deno.kill(proxy.child.pid, "SIGUSR1");
    assert.equal((await quorate(["health", ...cluster.quorateFlags], { env })).code, 0);
  }
  assert.ok(proxy.child.running);
  await assert.rejects(Deno.connect({ hostname: "127.0.0.1", port: DEBUGGER_PORT }), Deno.errors.ConnectionRefused);
  // A compiled file obeys it before any of our code runs.
  assert.equal(existsSync(env.SSLKEYLOGFILE), !isOfflineBuild());
});

Deno.test("a certificate that the given CA has signed is never blamed on that CA", async () => {
  using folder = tempFolder();
  const company = await createCompany(folder.path);
  const faults = [
    [{ extensions: "basicConstraints=CA:TRUE" }, /marked as a CA \(CA:TRUE\)/],
    [{ digest: "sha1" }, /signed by the given CA, but/],
  ];
  for (const [{ extensions = "", digest }, cause] of faults) {
    const files = await company.intermediate("member", {
      key: KEYS.p256,
      extensions: `subjectAltName=IP:127.0.0.1\n${extensions}`,
      digest,
    });
    const [cert, key] = [files.cert, files.key].map((path) => Deno.readTextFileSync(path));
    await using server = Deno.serve({ hostname: "127.0.0.1", port: 0, cert, key, onListen() {} }, () => new Response());
    const { code, stderr } = await quorate([
      "health",
      "--endpoints",
      `https://127.0.0.1:${server.addr.port}`,
      "--cacert",
      company.root,
    ]);
    assert.equal(code, 7, stderr);
    assert.match(stderr, cause);
  }
});

Deno.test("a password in a list of addresses is not echoed, whatever separators it holds", async () => {
  const runs = [
    "root:sesame,x@127.0.0.1:1",
    "https://root:sesame x@127.0.0.1:1",
    "127.0.0.1:1,root:x,open!sesame,y@127.0.0.1:2",
  ]
    .flatMap((text) => [
      quorate(["health"], { env: { QUORATE_ENDPOINTS: text } }),
      quorate(["health"], { env: { ETCDCTL_ENDPOINTS: text } }),
      quorate(["proxy", "--endpoints", "127.0.0.1:1"], { env: { QUORATE_LISTEN: text } }),
      quorate(["node", "up", "--dry-run", "--peers", text]),
      quorate(["member", "add", "m", "--peer-urls", text, "--endpoints", "127.0.0.1:1"]),
    ]);
  for (const { code, stderr } of await Promise.all(runs)) {
    assert.equal(code, 2, stderr);
    assert.doesNotMatch(stderr, /sesame|unknown option/);
  }
});
