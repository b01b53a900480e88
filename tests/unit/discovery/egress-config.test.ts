import assert from "node:assert/strict";
import { chooseRoute, etcdEgressIn } from "../../../lib/discovery/egress.ts";
import { tempFolder } from "../../rig/temp.ts";

const config = (...egressSelections) => ({ kind: "EgressSelectorConfiguration", egressSelections });
const entry = (proxyProtocol, transport?, name = "etcd") => ({ name, connection: { proxyProtocol, transport } });
const uds = { uds: { udsName: "/run/k.sock" } };

Deno.test("the API server's way to etcd is the entry named etcd, and direct without one", () => {
  const tlsConfig = { caBundle: "ca", clientCert: "cert", clientKey: "key" };
  assert.equal(etcdEgressIn(config(entry("GRPC", uds, "cluster"))), undefined);
  assert.equal(etcdEgressIn(config(entry("Direct"))), undefined);
  assert.equal(
    etcdEgressIn(config(entry("Direct", undefined, "cluster"), entry("GRPC", uds))).url,
    "grpc+unix:///run/k.sock",
  );
  assert.equal(etcdEgressIn(config(entry("HTTPConnect", uds, "Etcd"))).url, "unix:///run/k.sock");
  assert.deepEqual(etcdEgressIn(config(entry("HTTPConnect", { tcp: { url: "https://a:1", tlsConfig } }))), {
    url: "https://a:1",
    paths: { cacert: "ca", cert: "cert", key: "key" },
  });
});

Deno.test("a file that leaves the way in doubt is refused", () => {
  const tcp = { url: "https://a:1" };
  const cases = [
    [{ kind: "EncryptionConfiguration" }, /its kind/],
    [{ ...config(), egressSelections: entry("GRPC", uds) }, /not a list/],
    [config(entry("Direct"), entry("GRPC", uds)), /several/],
    [config(entry("grpc", uds)), /"grpc", not Direct/],
    [config(entry("GRPC", { tcp })), /udsName/],
    [config(entry("HTTPConnect")), /neither/],
    [config(entry("HTTPConnect", { ...uds, tcp })), /both/],
    [config(entry("HTTPConnect", { tcp: { ...tcp, tlsConfig: { clientCert: "cert" } } })), /clientKey/],
  ];
  for (const [document, message] of cases) assert.throws(() => etcdEgressIn(document), { kind: "usage", message });
});

Deno.test("of --egress-proxy and --egress-config a flag wins over a variable, and equals are refused", async () => {
  using folder = tempFolder();
  const settings = { egressConfig: folder.write("direct.json", JSON.stringify(config())), egressProxy: "http://a:1" };
  const tunnels = async (env) =>
    (await chooseRoute(settings, env)).tunnels({ transport: "tcp", hostname: "b", port: 1 });
  assert.equal(await tunnels({ QUORATE_EGRESS_CONFIG: settings.egressConfig }), true);
  assert.equal(await tunnels({ QUORATE_EGRESS_PROXY: settings.egressProxy }), false);
  await assert.rejects(tunnels({}), /--egress-proxy or --egress-config, not both/);
});
