import assert from "node:assert/strict";
import * as fc from "fast-check";
import { QuorateError } from "../../../lib/core/errors.ts";
import { podFlags } from "../../../lib/discovery/presets/pod.ts";
import { readKubeconfig } from "../../../lib/discovery/sources/kubeconfig.ts";
import { memberEndpoints } from "../../../lib/discovery/presets/layout.ts";
import { parseDomain } from "../../../lib/discovery/sources/srv.ts";
import { parseServerUrl, votersIn } from "../../../lib/discovery/sources/supervisor.ts";
import { parseToken } from "../../../lib/discovery/sources/token.ts";
import { parseNoProxy } from "../../../lib/net/no-proxy.ts";
import { parseEgressUrl, readReply } from "../../../lib/net/tunnel.ts";
import { tempFolder } from "../../rig/temp.ts";

const HASH = "ab".repeat(32);
const JOIN = "abcdef.0123456789abcdef";

/** Gives the text a few bytes at a time. */
function trickle(text: string, size: number) {
  let rest = new TextEncoder().encode(text);
  return {
    read(buffer: Uint8Array) {
      const part = rest.subarray(0, Math.min(size, buffer.length));
      buffer.set(part);
      rest = rest.subarray(part.length);
      return Promise.resolve(part.length || null);
    },
  };
}

Deno.test("every form of token", () => {
  const cases = [
    [`K10${HASH}::server:a:b::c`, HASH, "server", "a:b::c", false],
    ["K10::node:secret", undefined, "node", "secret", false],
    ["K10server:secret", undefined, "server", "secret", false],
    ["short:with:colons", undefined, undefined, "short:with:colons", false],
    [JOIN, undefined, undefined, JOIN, true],
    [`K10${HASH}::${JOIN}`, HASH, undefined, JOIN, true],
  ] as const;
  for (const [text, ...expected] of cases) {
    const { caHash, user, password, bearer } = parseToken(text, "a test");
    assert.deepEqual([caHash, user, password, bearer], expected);
  }
  for (const text of ["K10abc::server:secret", `K10${HASH}::server:`, `K10${HASH}::secret`]) {
    assert.throws(() => parseToken(text, "a test"), (error: Error) => !error.message.includes("secret"));
  }
});

Deno.test("a member's settings lead to its peers, at its own client port", () => {
  const settings: Record<string, string> = {
    "advertise-client-urls": "https://[2001:db8::1]:12379",
    "listen-client-urls": "https://0.0.0.0:12379",
    "initial-cluster": "a=https://[2001:db8::2]:2380,b=https://b.example:2380",
  };
  assert.deepEqual([...new Set(memberEndpoints((name) => settings[name]).map(({ url }) => url))], [
    "https://[2001:db8::1]:12379",
    "https://[2001:db8::2]:12379",
    "https://b.example:12379",
  ]);
});

Deno.test("NO_PROXY", () => {
  const cases: [string, string, boolean][] = [
    ["*", "a", true],
    ["", "a", false],
    ["Example.com", "example.com", true],
    ["example.com", "a.example.com", true],
    ["example.com", "notexample.com", false],
    [".example.com", "example.com", false],
    ["*.example.com", "a.example.com", true],
    ["a:2379", "a", true],
    ["a:443", "a", false],
    ["10.0.0.0/99, 10.0.0.0/8", "10.1.2.3", true],
    ["10.0.0.0/16", "10.1.2.3", false],
    ["2001:db8::/32", "2001:db8::1", true],
    ["2001:DB8:0::1", "2001:db8::1", true],
  ];
  for (const [list, hostname, excluded] of cases) {
    assert.equal(parseNoProxy(list)({ transport: "tcp", hostname, port: 2379 }), excluded, `${hostname} in ${list}`);
  }
});

Deno.test("an egress proxy's answer is read however it is cut, and what follows it is kept", async () => {
  const text = "HTTP/1.0 200 Connection established\r\nVia: x\r\n\r\nearly";
  for (let size = 1; size <= text.length; size++) {
    const stream = trickle(text, size);
    const { status, early } = await readReply(stream);
    let following = new TextDecoder().decode(early);
    for (const byte = new Uint8Array(1); await stream.read(byte);) following += String.fromCharCode(byte[0]);
    assert.deepEqual([status, following], [200, "early"]);
  }
  for (const other of ["SSH-2.0-x", "HTTP/1.1 200 OK\r\n", `HTTP/1.1 200 OK\r\n${"a".repeat(20_000)}`]) {
    await assert.rejects(readReply(trickle(other, 4096)), /not HTTP|closed the connection/);
  }
});

Deno.test("no input makes a parser fail with anything but its own error", async () => {
  using folder = tempFolder();
  const pieces = [
    "K10",
    HASH,
    ":",
    "::",
    "@",
    "/",
    "%",
    "%ff",
    ".",
    "*",
    ",",
    "=",
    "[",
    "]",
    "1",
    "10.0.0.1",
    "https://",
    "unix:",
  ];
  const text = fc.array(fc.oneof(fc.constantFrom(...pieces), fc.string({ unit: "binary", maxLength: 3 })))
    .map((parts) => parts.join(""));
  const some = (...keys: string[]) => fc.dictionary(fc.constantFrom(...keys), fc.oneof(text, fc.jsonValue()));
  const cluster = some("server", "certificate-authority-data", "proxy-url");
  const user = some("token", "client-key-data", "client-certificate-data", "exec");
  const kubeconfig = fc.tuple(cluster, user).map(([cluster, user]) =>
    JSON.stringify({
      contexts: [{ name: "a", context: { cluster: "a", user: "a" } }],
      clusters: [{ name: "a", cluster: { server: "https://a", ...cluster } }],
      users: [{ name: "a", user }],
    })
  );
  await fc.assert(
    fc.asyncProperty(text, fc.jsonValue(), fc.oneof(text, kubeconfig), async (word, value, file) => {
      const parsers = [
        () => parseToken(word, "a test"),
        () => parseDomain(word),
        () => parseServerUrl(word),
        () => parseEgressUrl(word),
        () => parseNoProxy(word)({ transport: "tcp", hostname: "10.0.0.1", port: 1 }),
        () => memberEndpoints(() => word),
        () => votersIn(JSON.stringify({ members: [value, { clientURLs: [word, value] }] })),
        () => podFlags({ spec: { containers: [{ command: [word, value], args: value }, value] } }, "etcd"),
        () => readKubeconfig(folder.write("config", file)),
      ];
      for (const parse of parsers) {
        await Promise.try(parse as () => unknown).catch((error) => assert.ok(error instanceof QuorateError, error));
      }
    }),
    { seed: 1, numRuns: 400 },
  );
});
