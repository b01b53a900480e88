import assert from "node:assert/strict";
import { isControlFrames } from "../../lib/proxy/relay/tls-records.ts";

const frame = (type: number, size: number) => [0, 0, size, type, 0, 0, 0, 0, 0, ...new Array(size).fill(1)];
const record = (size: number, type = 23) => [type, 3, 3, 0, size, ...new Array(size).fill(1)];

Deno.test("pings and window updates are told from requests and answers", () => {
  const cases: [string, number[], boolean][] = [
    ["a ping", frame(6, 8), true],
    ["a window update and a ping", [...frame(8, 4), ...frame(6, 8)], true],
    ["a settings acknowledgement", frame(4, 0), true],
    ["a server's first settings", frame(4, 6), false],
    ["data of a ping's size", frame(0, 8), false],
    ["a ping before headers", [...frame(6, 8), ...frame(1, 8)], false],
    ["half a ping", frame(6, 8).slice(0, 12), false],
    ["a ping under TLS 1.3", record(34), true],
    ["a window update and a ping under TLS 1.2", [...record(37), ...record(41)], true],
    ["a request under TLS", record(70), false],
    ["a TLS handshake message", record(34, 22), false],
    ["HTTP/1.1", [...new TextEncoder().encode("GET / HTTP/1.1\r\n\r\n")], false],
  ];
  // The relay reuses its buffer, so older bytes follow.
  for (const [name, bytes, expected] of cases) {
    assert.equal(isControlFrames(Uint8Array.from([...bytes, ...frame(6, 8)]), bytes.length), expected, name);
  }
});
