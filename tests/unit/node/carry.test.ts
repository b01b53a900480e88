import assert from "node:assert/strict";
import { carryAddresses, carryEtcdArgs, carryTls, flattenConfig } from "../../../lib/node/rules/carry.ts";

const REFUSED = { kind: "refused", message: /cannot carry over/ };
const settingsOf = (text) => new Map(text.split(" ").filter(Boolean).map((word) => word.split(/=(.*)/, 2)));

Deno.test("a member's URLs become the fewest flags that give the same listeners", () => {
  const flagsOf = (peer, client, listenPeer, listenClient) => {
    const member = { name: "m", peerUrls: peer.split(","), clientUrls: client.split(",") };
    const settings = settingsOf(`listen-peer-urls=${listenPeer} listen-client-urls=${listenClient}`);
    return carryAddresses(settings, member, [member]).slice(2).join(" ").replaceAll("--", "");
  };
  const [peer, client] = ["http://10.0.0.1:2380", "http://10.0.0.1:2379"];
  const cases = [
    [[peer, client, peer, client], ""],
    [[peer, client, "http://0.0.0.0:2380", "http://0.0.0.0:2379"], " bind-address=0.0.0.0"],
    [[peer, client, peer, "http://0.0.0.0:2379"], " client-address=10.0.0.1 client-address=0.0.0.0"],
    [
      [peer, `http://localhost:2379,${client}`, peer, `${client},http://localhost:4001`],
      " client-address=10.0.0.1 client-address=http://localhost:4001",
    ],
    [
      ["http://10.0.0.1:2382", "http://10.0.0.1:2383", "http://10.0.0.1:2382", "http://10.0.0.1:2383"],
      " client-port=2383 peer-port=2382",
    ],
  ];
  for (const [urls, flags] of cases) assert.equal(flagsOf(...urls), `address=10.0.0.1${flags}`);
  const refused = [
    [`${peer},http://10.0.1.1:2380`, client, peer, client],
    [peer, `${client},http://10.0.1.1:2379`, peer, client],
    [peer, client, "http://10.0.0.1:12380", client],
    [peer, client, peer, "unix://etcd:0"],
  ];
  for (const urls of refused) assert.throws(() => flagsOf(...urls), REFUSED, String(urls));
});

Deno.test("TLS stays as strict, or as loose, as it was", () => {
  const secure = "advertise-client-urls=https://a:1 listen-client-urls=https://a:1 cert-file=c key-file=/k";
  const member = "--member-cert=/cwd/c --member-key=/k";
  const cases = [
    ["cert-file=unused key-file=unused", "--insecure-http=true"],
    [secure, `${member} --insecure-http=true`],
    [`${secure} listen-peer-urls=https://a:2 peer-auto-tls=true`, member],
    [
      `${secure} trusted-ca-file=/ca`,
      `${member} --member-cacert=/ca --etcd-arg=--client-cert-auth=false --insecure-http=true`,
    ],
    [`${secure} trusted-ca-file=/ca client-cert-auth=True`, `${member} --member-cacert=/ca --insecure-http=true`],
  ];
  for (const [text, flags] of cases) assert.equal(carryTls(settingsOf(text), "/cwd").join(" "), flags);
  for (const text of ["advertise-client-urls=https://a:1 auto-tls=true", "listen-client-urls=https://a:1"]) {
    assert.throws(() => carryTls(settingsOf(text), "/"), REFUSED, text);
  }
});

Deno.test("every other setting is kept, but for those that do nothing now and would stop a later etcd", () => {
  const idle =
    "proxy=off enable-v2=false initial-cluster-state=new discovery-srv=a experimental-initial-corrupt-check=True";
  assert.deepEqual(
    carryEtcdArgs(settingsOf(`${idle} enable-v2=true client-crl-file=crl log-outputs=default,log`), "/cwd"),
    [
      "--client-crl-file=/cwd/crl",
      "--enable-v2=true",
      "--log-outputs=stderr,/cwd/log",
    ],
  );
  assert.deepEqual(carryEtcdArgs(settingsOf(idle), "/"), []);
  for (const text of ["force-new-cluster=true", "proxy=on"]) {
    assert.throws(() => carryEtcdArgs(settingsOf(text), "/"), REFUSED);
  }
});

Deno.test("the configuration file's sections become prefixes, and what etcd overlooks there is left out", () => {
  const config = {
    "Name": " m ",
    "wal-dir": null,
    "cert-file": "outside its section",
    "cipher-suites": ["a", "b"],
    "client-transport-security": { "cert-file": "c", "allowed-hostname": ["h"] },
    "peer-transport-security": { "client-cert-auth": true, "allowed-cn": "n" },
    "socket-options": { "reuse-port": true },
  };
  const flat = "name=m cipher-suites=a,b cert-file=c client-cert-allowed-hostname=h peer-client-cert-auth=true " +
    "peer-cert-allowed-cn=n socket-reuse-port=true";
  assert.deepEqual(flattenConfig(config), settingsOf(flat));
});
