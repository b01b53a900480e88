import assert from "node:assert/strict";
import { isLoopback, parseEndpoint, parseEndpoints, sameUrl } from "../../../lib/core/endpoint.ts";
import { holds, mutationsOf, unlessRefused } from "../../rig/fuzz.ts";

const SPELLINGS = [
  ["node-1", "http://node-1:2379"],
  [" Node-1.Example:12379 ", "http://node-1.example:12379"],
  ["HTTPS://10.0.0.1:2379/", "https://10.0.0.1:2379"],
  ["https://10.0.0.1:443", "https://10.0.0.1:443"],
  ["[fd00:0:0::A]:1", "http://[fd00::a]:1"],
  ["fd00::1", "http://[fd00::1]:2379"],
  ["unix:///run/etcd.sock", "unix:///run/etcd.sock"],
  ["unix:/run/etcd.sock", "unix:///run/etcd.sock"],
  ["unixs://kine.sock", "unixs://kine.sock"],
];

Deno.test("each endpoint has one spelling", () => {
  for (const [text, url] of SPELLINGS) assert.equal(parseEndpoint(text).url, url);
  assert.equal(parseEndpoint("a", { tls: true, port: 2380 }).url, "https://a:2380");
  assert.equal(parseEndpoint("http://a", { tls: true }).tls, false);
  assert.equal(parseEndpoint("a:0", { anyPort: true }).url, "http://a:0");
});

Deno.test("a bad endpoint is refused with the reason", () => {
  const cases: [string, RegExp][] = [
    ["", /write host/],
    ["a:0", /port must be/],
    ["a:65536", /port must be/],
    ["a:", /write host/],
    ["10.0.1", /write host/],
    ["010.0.0.1", /write host/],
    ["10.0.0.256", /write host/],
    ["http://a:1/v3", /write host/],
    ["grpc://a", /scheme must be/],
    ["unix://", /socket's path/],
    [`unix:///${"é".repeat(54)}`, /at most 107 bytes/],
  ];
  for (const [text, message] of cases) assert.throws(() => parseEndpoint(text), { kind: "usage", message }, text);
});

Deno.test("a password in a URL is not repeated in the error", () => {
  for (
    const text of ["https://root:hunter2@a:1", "root:hunter2@a", "https://root:hunter2@x@a", "https://root:hunter2/x@a"]
  ) {
    assert.throws(() => parseEndpoint(text), (error: Error) => !error.message.includes("hunter2"), text);
  }
});

Deno.test("a list drops repeats, and has a limit", () => {
  assert.deepEqual(parseEndpoints("a, b\r\nhttp://A:2379,").map(({ url }) => url), ["http://a:2379", "http://b:2379"]);
  assert.throws(() => parseEndpoints(" , "), /empty/);
  assert.throws(() => parseEndpoints(Array(65).fill("a").join()), /limit of 64/);
});

Deno.test("URLs compare as URLs", () => {
  assert.ok(sameUrl("https://[0::1]:2380/", "HTTPS://[::1]:2380"));
  assert.ok(!sameUrl("https://a:2380", "http://a:2380"));
  assert.ok(!sameUrl("not a URL", "nor this"));
  assert.deepEqual(["127.9.9.9", "::1", "localhost", "127.example"].map(isLoopback), [true, true, true, false]);
});

Deno.test("fuzz: an endpoint is refused, or its URL reads back as itself", async () => {
  await holds(mutationsOf(SPELLINGS.map(([text]) => text)), (text) => {
    const endpoint = unlessRefused(() => parseEndpoint(text));
    if (endpoint) assert.deepEqual(parseEndpoint(endpoint.url), endpoint);
  }, 5000);
});
