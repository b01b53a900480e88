import assert from "node:assert/strict";
import { Handshakes } from "../../../lib/proxy/failover/handshakes.ts";
import { HandshakeTurns, isControlFrames, recordOverhead } from "../../../lib/proxy/relay/tls-records.ts";

const record = (size: number, type = 23) => [type, 3, 3, 0, size, ...new Array(size).fill(1)];

Deno.test("pings and window updates are told from requests and answers", () => {
  const cases: [string, number[], boolean, number?][] = [
    ["a ping under TLS 1.3", record(34), true],
    ["a window update and a ping under TLS 1.2", [...record(37), ...record(41)], true, 24],
    ["a lease's renewal under TLS 1.3", record(41), false],
    ["a lease's renewal under TLS 1.2", record(48), false, 24],
    ["a window update, a ping and the answer to one, in one record", record(64), true],
    ["half a ping", record(34).slice(0, 12), false],
    ["a ping before a request", [...record(34), ...record(70)], false],
    ["a handshake message", record(34, 22), false],
    ["HTTP/1.1", [...new TextEncoder().encode("GET / HTTP/1.1\r\n\r\n")], false],
  ];
  for (const [name, bytes, expected, overhead = 17] of cases) {
    assert.equal(isControlFrames(Uint8Array.from(bytes), overhead), expected, name);
  }
});

Deno.test("the member's hello tells what TLS adds to a record", () => {
  const hello = (sessionId: number, suite: number[]) =>
    Uint8Array.from([22, 3, 3, 0, 122, 2, 0, 0, 118, 3, 3, ...new Array(32).fill(0x13), sessionId]
      .concat(new Array(sessionId).fill(0x13), suite));
  const hellos = [hello(32, [0x13, 1]), hello(0, [0x13, 3]), hello(32, [0xc0, 0x2b]), hello(0, [0xc0, 0x2f])];
  assert.deepEqual(hellos.map(recordOverhead), [17, 17, 24, 24]);
});

Deno.test("a handshake's end is told from the sizes of its turns", () => {
  // The member's bytes are negative.
  const cases: [string, number[], string | undefined][] = [
    ["a session ticket follows the client's proof", [1024, 500, -1024, -9, 700, 90, -600], "passed"],
    ["the client refuses the certificate", [1500, -2000, 30], "refused"],
    ["the member refuses the certificate", [1500, -2000, 700, 90, -24], "refused"],
    ["no version or cipher in common", [300, -7], "refused"],
    ["the client goes without a word", [1500, -2000], "abandoned"],
    ["the member is frozen", [1500], undefined],
  ];
  for (const [name, chunks, expected] of cases) {
    const turns = new HandshakeTurns();
    assert.equal(chunks.some((size) => turns.note(size > 0, Math.abs(size))) ? "passed" : turns.end, expected, name);
  }
});

Deno.test("failed handshakes count for a minute, and for as long as a member is out", () => {
  const handshakes = new Handshakes();
  const ended = (end, now) => handshakes.clientEnded(end, { host: "host", name: "name" }, [], now);
  for (const end of ["refused", "passed", "abandoned", "abandoned", "passed", "abandoned", "abandoned"] as const) {
    ended(end, 0);
    assert.equal(handshakes.clientsFail(0), false);
  }
  ended("abandoned", 0);
  assert.deepEqual([59_000, 61_000].map((at) => handshakes.clientsFail(at)), [true, false]);

  handshakes.keep(true, 100_000);
  assert.equal(handshakes.clientsFail(100_000), false, "an old failure does not come back");
  ended("refused", 101_000);
  handshakes.keep(false, 900_000);
  assert.deepEqual([959_000, 961_000].map((at) => handshakes.clientsFail(at)), [true, false]);
});

Deno.test("a handshake that breaks off counts only if it does so again after an answered probe", () => {
  const handshakes = new Handshakes();
  assert.equal(handshakes.brokeOffAgain(900, 1000), false);
  assert.equal(handshakes.brokeOffAgain(900, 6000), false, "a frozen member fails as often as it is tried");
  assert.equal(handshakes.inDoubt(6000), true);
  handshakes.forgetOwn();
  assert.equal(handshakes.inDoubt(7000), false);
  assert.equal(handshakes.brokeOffAgain(7500, 8000), false, "a success lies between");
  assert.equal(handshakes.brokeOffAgain(8500, 10_000), true);
});
