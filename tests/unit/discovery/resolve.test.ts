import assert from "node:assert/strict";
import tls from "node:tls";
import { parseEndpoint } from "../../../lib/core/endpoint.ts";
import type { AccessSettings } from "../../../lib/discovery/access.ts";
import { resolveAccess } from "../../../lib/discovery/resolve.ts";
import { loggerOf } from "../../../lib/sys/log.ts";
import { createAuthority, readPems } from "../../rig/pki.ts";
import { startSupervisor } from "../../rig/supervisor.ts";
import { tempFolder } from "../../rig/temp.ts";

async function resolve(settings: Partial<AccessSettings>, env: Record<string, string> = {}, listens?: string[]) {
  const warnings: string[] = [];
  const access = await resolveAccess({ preset: "none", dialTimeout: 1000, ...settings }, {
    env,
    log: loggerOf((level, message) => void (level === "warn" && warnings.push(message))),
    signal: new AbortController().signal,
    proxy: listens && { listens: listens.map((text) => parseEndpoint(text).address) },
  });
  return { ...access, urls: access.endpoints.map(({ url }) => url), warnings: warnings.join("\n") };
}

Deno.test("presets and the order of precedence", async (t) => {
  using folder = tempFolder();
  const files = await (await createAuthority(folder.path)).issue("client");
  const { ca, cert, key } = readPems(files);
  for (const [path, text] of Object.entries({ "server-ca.crt": ca, "client.crt": cert, "client.key": key })) {
    folder.write(`rke2/server/tls/etcd/${path}`, text);
  }
  folder.write("rke2/server/tls/server-ca.crt", ca);
  folder.write("rke2/server/db/etcd/name", "node-0a1b2c3d");
  const rke2 = { preset: undefined, presetDir: folder.file("rke2") };

  await t.step("the winner is named", async () => {
    const etcdctl = { ETCDCTL_ENDPOINTS: "c" };
    const cases: [Partial<AccessSettings>, Record<string, string>, string, string][] = [
      [{}, { ETCDCTL_ENDPOINTS: " " }, "the default", "http://127.0.0.1:2379"],
      [{}, etcdctl, "ETCDCTL_ENDPOINTS", "http://c:2379"],
      [{}, { ...etcdctl, ETCDCTL_CACERT: files.ca }, "ETCDCTL_ENDPOINTS", "https://c:2379"],
      [rke2, etcdctl, "the rke2 preset", "https://127.0.0.1:2379"],
      [{ ...rke2, endpoints: "b" }, { ...etcdctl, QUORATE_ENDPOINTS: "b" }, "QUORATE_ENDPOINTS", "https://b:2379"],
      [{ endpoints: "a", kubeconfig: "k" }, { QUORATE_KUBECONFIG: "k" }, "--endpoints", "http://a:2379"],
    ];
    for (const [settings, env, source, url] of cases) {
      const access = await resolve(settings, env);
      assert.deepEqual([access.source, access.urls], [source, [url]]);
    }
    const overVariable = resolve({ endpoints: "a", kubeconfig: folder.file("none") }, { QUORATE_ENDPOINTS: "a" });
    await assert.rejects(overVariable, /cannot read the kubeconfig/);
  });

  await t.step("a named preset fills in missing TLS files, but not for http://", async () => {
    const mixed = await resolve({ ...rke2, cert: files.cert, key: files.key }, { ETCDCTL_CACERT: "ignored" });
    const cacert = folder.file("rke2/server/tls/etcd/server-ca.crt");
    assert.deepEqual(mixed.tls.paths, { cacert, cert: files.cert, key: files.key });
    assert.equal((await resolve({ ...rke2, endpoints: "http://a" })).tls.current.ca, undefined);
  });

  await t.step("a server's files name its member and its supervisor", async () => {
    const access = await resolve({ ...rke2, presetDir: folder.file("rke2/server/") }, {}, ["127.0.0.1:23790"]);
    assert.deepEqual(access.preset, { name: "rke2", dir: folder.file("rke2"), nodeMemberName: "node-0a1b2c3d" });
    assert.deepEqual(access.supervisor, { ca, port: 9345 });
  });

  await t.step("kine's socket is asked whether it uses TLS, and a dead one does not hide etcd", async () => {
    const path = folder.file("rke2/server/kine.sock");
    const server = tls.createServer({ cert, key });
    await new Promise<void>((listening) => server.listen(path, listening));
    try {
      assert.deepEqual((await resolve(rke2)).urls, [`unixs://${path}`]);
    } finally {
      await new Promise((closed) => server.close(closed));
    }
    folder.write("rke2/server/kine.sock", "");
    assert.deepEqual((await resolve(rke2)).urls, [`unix://${path}`], "a server on SQL that is stopped");
    folder.write("rke2/server/etc/rke2-etcd-server-load-balancer.json", "{}");
    assert.deepEqual((await resolve(rke2)).urls, ["https://127.0.0.1:2379"]);
  });

  await t.step("the proxy is not sent to itself, and a command may use it", async () => {
    const command = ["kube-apiserver", "--etcd-servers", "http://localhost:23790,http://10.0.0.1:23790"];
    folder.write("kube/manifests/kube-apiserver.yaml", JSON.stringify({ spec: { containers: [{ command }] } }));
    const kubeadm = { preset: "kubeadm", presetDir: folder.file("kube") } as const;
    for (const listen of ["127.0.0.1:23790", "0.0.0.0:23790"]) {
      assert.deepEqual((await resolve(kubeadm, {}, [listen])).urls, ["http://10.0.0.1:23790"]);
    }
    assert.equal((await resolve(kubeadm)).urls.length, 2);
    const alone = await resolve(rke2, {}, ["127.0.0.1:2379"]);
    assert.deepEqual(alone.urls, []);
    assert.match(alone.warnings, /names only this proxy/);
  });

  await t.step(
    "a folder of neither kind is refused",
    () => assert.rejects(resolve({ ...rke2, presetDir: folder.path }), /holds no files/),
  );
});

Deno.test("the proxy starts whatever its source does", async (t) => {
  const member = (id: string, learner = false) => ({
    id,
    name: id,
    peerUrl: "",
    clientUrl: `https://${id}:2379`,
    learner,
  });
  await using supervisor = await startSupervisor({ members: [member("ffffffffffffffff"), member("b", true)] });
  using folder = tempFolder();
  const env = { K3S_URL: supervisor.url, K3S_TOKEN: supervisor.token };
  const forProxy = (settings = {}) => resolve(settings, env, ["127.0.0.1:23790"]);
  const known = { ca: supervisor.cacerts, port: supervisor.port };

  await t.step("a supervisor gives its voters and its CA", async () => {
    const access = await forProxy();
    assert.deepEqual([access.urls, access.supervisor], [["https://ffffffffffffffff:2379"], known]);
  });

  await t.step("it gives the CA when --endpoints outranks it", async () => {
    const access = await forProxy({ endpoints: "a" });
    assert.deepEqual([access.urls, access.supervisor], [["http://a:2379"], known]);
  });

  await t.step("when it hangs or is down, its host's port 2379 is used", async () => {
    supervisor.faults.set("/db/info", "hang");
    const hanging = await forProxy();
    assert.deepEqual([hanging.urls, hanging.supervisor], [["http://127.0.0.1:2379"], known]);
    assert.match(hanging.warnings, /no answer from the supervisor/);
    await supervisor.stop();
    const down = await forProxy();
    assert.deepEqual([down.urls, down.supervisor], [["http://127.0.0.1:2379"], undefined]);
  });

  await t.step("an API server that is down gives no endpoints", async () => {
    const config = {
      contexts: [{ name: "a", context: { cluster: "c" } }],
      clusters: [{ name: "c", cluster: { server: supervisor.url } }],
    };
    const access = await forProxy({ kubeconfig: folder.write("config", JSON.stringify(config)) });
    assert.deepEqual(access.urls, []);
    assert.match(access.warnings, /cannot reach the API server .*connection refused/);
  });
});
