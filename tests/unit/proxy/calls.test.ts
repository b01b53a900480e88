import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import * as fc from "fast-check";
import { Calls, MAX_STREAMS } from "../../../lib/proxy/relay/calls.ts";
import { PREFACE } from "../../../lib/proxy/relay/frames.ts";
import { holds } from "../../rig/fuzz.ts";

const [DATA, HEADERS, RESET, SETTINGS, PING, GOAWAY, CONTINUATION] = [0, 1, 3, 4, 6, 7, 9];
const [END_STREAM, ACK, END_HEADERS] = [1, 1, 4];

function frame(type, flags = 0, stream = 0, size = 0): Uint8Array {
  const bytes = Buffer.alloc(9 + size, 0x07);
  bytes.writeUIntBE(size, 0, 3);
  bytes.set([type, flags], 3);
  bytes.writeUInt32BE(stream, 5);
  return bytes;
}

/** The naive reader, for whole frames. */
function parse(bytes: Buffer) {
  const frames = [];
  for (let at = 0; at < bytes.length; at += 9 + bytes.readUIntBE(at, 3)) {
    frames.push(bytes.subarray(at, at + 9 + bytes.readUIntBE(at, 3)));
  }
  return frames;
}

const typesIn = (bytes) => parse(Buffer.from(bytes)).map((each) => each[3]);

function opened() {
  const calls = new Calls();
  const client = (now, ...frames) => calls.fromClient(Buffer.concat(frames), now);
  const member = (...frames) => calls.fromMember(Buffer.concat(frames));
  client(0, PREFACE, frame(SETTINGS));
  member(frame(SETTINGS, 0, 0, 6));
  return { calls, client, member, ack: () => client(0, frame(PING, ACK, 0, 8)) };
}

const request = (id) => [frame(HEADERS, END_HEADERS, id, 20), frame(DATA, END_STREAM, id, 30)];
const answer = (id) => [frame(HEADERS, END_HEADERS, id, 2), frame(DATA, 0, id, 30)];
const trailers = (id) => frame(HEADERS, END_HEADERS | END_STREAM, id, 2);

Deno.test("a connection is finished when the goodbye has been read and only a watch is open", () => {
  const { calls, client, member, ack } = opened();
  client(1, frame(HEADERS, END_HEADERS, 1, 20), frame(DATA, 0, 1, 9));
  member(...answer(1));
  const goodbye = Buffer.from(calls.goodbye()!);
  assert.deepEqual(typesIn(goodbye), [GOAWAY, PING]);
  assert.equal(goodbye.readUInt32BE(9), 2 ** 31 - 1);
  assert.equal(calls.goodbye(), undefined);
  assert.equal(calls.finished, false, "a call may be on its way");

  // gRPC sends its acknowledgement ahead of the body of a call that it has begun.
  client(2, request(3)[0]);
  ack();
  assert.equal(calls.finished, false);
  client(3, request(3)[1]);
  member(...answer(3), trailers(3).subarray(0, -1));
  assert.equal(calls.finished, false, "the status is not through");
  member(trailers(3).subarray(-1));
  assert.equal(calls.finished, true);
});

Deno.test("the answer to an earlier ping of the member's is not taken for ours", () => {
  const { calls, member, ack } = opened();
  member(frame(PING, 0, 0, 8), frame(PING, ACK, 0, 8));
  calls.goodbye();
  ack();
  assert.equal(calls.finished, false);
  ack();
  assert.equal(calls.finished, true);
});

Deno.test("the goodbye waits for the member's settings, and yields to its own", () => {
  const calls = new Calls();
  calls.fromClient(PREFACE, 0);
  assert.equal(calls.goodbye(), undefined);
  assert.deepEqual(typesIn(calls.fromMember(frame(SETTINGS, 0, 0, 6))), [SETTINGS, GOAWAY, PING]);

  const told = opened();
  told.member(frame(GOAWAY, 0, 0, 8));
  assert.deepEqual(typesIn(told.calls.goodbye()), [PING]);
});

Deno.test("exactly the unanswered calls wait", () => {
  const { calls, client, member, ack } = opened();
  client(10, ...request(1));
  client(20, ...request(3));
  client(30, ...request(5));
  member(...answer(3));
  client(31, frame(RESET, 0, 5, 4));
  assert.deepEqual([10, 20, 30].map((at) => calls.waits(at, at)), [true, false, false]);
  calls.goodbye();
  ack();
  calls.abandon(0, 40);
  assert.equal(calls.finished, false, "an answer that has begun is not abandoned");
  member(trailers(3));
  assert.equal(calls.finished, true);
});

const opening = (id) => [frame(HEADERS, END_HEADERS, id, 20), frame(DATA, 0, id, 9)];
const resetsIn = (bytes) =>
  parse(Buffer.from(bytes)).filter((each) => each[3] === RESET).map((each) => [each.readUInt32BE(5), each[12]]);

Deno.test("a renewal waits from its oldest message since the member's last", () => {
  const { calls, client, member } = opened();
  client(10, ...opening(1), ...request(3));
  member(...answer(1));
  assert.equal(calls.streamWaits(0, 99), false);
  client(20, frame(DATA, 0, 1, 9));
  client(30, frame(DATA, 0, 1, 9));
  assert.deepEqual([10, 20, 30].map((at) => calls.streamWaits(at, at)), [false, true, false]);
});

Deno.test("only an answered stream that the client has left open is refused, and may so be sent again", () => {
  const [INTERNAL, REFUSED] = [2, 7];
  const { calls, client, member, ack } = opened();
  client(10, ...opening(1), ...request(3), ...request(5), ...opening(7));
  client(20, ...opening(9));
  member(...answer(1), ...answer(5));
  calls.endStreams();
  const first = calls.goodbye();
  assert.deepEqual([typesIn(first), resetsIn(first)], [[GOAWAY, PING, RESET], [[1, REFUSED]]]);
  calls.endStreams(15);
  assert.deepEqual(resetsIn(calls.goodbye()), [[7, INTERNAL]]);
  ack();
  member(trailers(3), trailers(5));
  assert.equal(calls.finished, false);
  member(trailers(9));
  assert.equal(calls.finished, true);
});

Deno.test("what is not HTTP/2, or has too many streams, is left alone", () => {
  const other = new Calls();
  other.fromClient(Buffer.from("POST /v3/kv/put HTTP/1.1\r\n\r\n"), 0);
  other.fromMember(frame(SETTINGS));
  assert.deepEqual([other.readable, other.goodbye()], [false, undefined]);

  const { calls, client } = opened();
  for (let index = 0; index < MAX_STREAMS; index++) client(0, frame(HEADERS, END_HEADERS, 2 * index + 1));
  assert.equal(calls.readable, true);
  client(0, frame(HEADERS, END_HEADERS, 2 * MAX_STREAMS + 1));
  assert.equal(calls.readable, false);
});

function divide(bytes: Uint8Array, places: number[]): Uint8Array[] {
  const cuts = [0, ...places.map((place) => place % (bytes.length + 1)).sort((a, b) => a - b), bytes.length];
  return cuts.slice(1).map((end, index) => bytes.subarray(cuts[index], end));
}

/** What the client receives if the goodbye is asked for before one of the member's chunks. */
function relayed(calls: Calls, chunks: Uint8Array[], before: number): Buffer {
  return Buffer.concat(chunks.flatMap((chunk, index) => [
    ...(index === before % chunks.length ? [calls.goodbye() ?? Buffer.alloc(0)] : []),
    calls.fromMember(chunk),
  ]));
}

Deno.test("however frames are divided, one goodbye goes between two of them, and never into a header block", () => {
  const size = fc.oneof(fc.nat(20), fc.constantFrom(255, 256, 16_384, 70_000));
  const unit = fc.oneof(
    fc.tuple(fc.constantFrom(DATA, RESET, 8, 0xfa), size).map(([type, size]) => [frame(type, 0, 1, size)]),
    fc.tuple(fc.nat(2), size).map(([more, size]) =>
      Array.from(
        { length: more + 1 },
        (_, n) => frame(n ? CONTINUATION : HEADERS, n === more ? END_HEADERS : 0, 1, size),
      )
    ),
  );
  return holds(fc.tuple(fc.array(unit), fc.array(fc.nat()), fc.nat()), ([units, places, before]) => {
    const calls = new Calls();
    for (const piece of divide(PREFACE, places)) calls.fromClient(piece, 0);
    const sent = Buffer.concat([frame(SETTINGS), ...units.flat()]);
    const frames = parse(relayed(calls, divide(sent, places), before));
    const at = frames.findIndex((each) => each[3] === GOAWAY);
    assert.ok(at >= 1);
    assert.deepEqual(frames.splice(at, 2).map((each) => each[3]), [GOAWAY, PING]);
    assert.notEqual(frames[at]?.[3], CONTINUATION);
    assert.ok(Buffer.concat(frames).equals(sent));
  });
});

Deno.test("however frames are divided, resets go between two of them, once, and never end a call that was sent", () => {
  const stream = fc.record({ ended: fc.boolean(), size: fc.constantFrom(0, 30, 20_000), continued: fc.boolean() });
  return holds(
    fc.tuple(fc.array(stream, { maxLength: 12 }), fc.array(fc.nat()), fc.nat()),
    ([streams, places, before]) => {
      const { calls, client } = opened();
      const idOf = (index) => 2 ** 24 * index + 1;
      streams.forEach(({ ended }, index) => client(1, ...(ended ? request : opening)(idOf(index))));
      const sent = Buffer.concat(streams.flatMap(({ size, continued }, index) => [
        frame(HEADERS, continued ? 0 : END_HEADERS, idOf(index), 5),
        ...continued ? [frame(CONTINUATION, END_HEADERS, idOf(index), 5)] : [],
        frame(DATA, 0, idOf(index), size),
      ]));
      calls.endStreams();
      const frames = parse(relayed(calls, divide(sent, places), before));
      const at = frames.findIndex((each) => each[3] === GOAWAY);
      const answered = frames.slice(0, at).filter((each) => each[3] === HEADERS).length;
      const due = streams.slice(0, answered).flatMap(({ ended }, index) => ended ? [] : [[idOf(index), 7]]);
      assert.deepEqual(resetsIn(Buffer.concat(frames.splice(at, 2 + due.length))), due);
      assert.notEqual(frames[at]?.[3], CONTINUATION);
      assert.ok(Buffer.concat(frames).equals(sent));
    },
  );
});

Deno.test("any bytes pass unchanged but for one goodbye with its resets, and nothing throws", () => {
  const header = fc.tuple(fc.nat(10), fc.nat(255), fc.nat(2 ** 32 - 1), fc.nat(30)).map((fields) => frame(...fields));
  const bytes = fc.array(fc.oneof(header, fc.uint8Array({ maxLength: 30 }))).map((pieces) => Buffer.concat(pieces));
  return holds(fc.tuple(bytes, bytes, fc.array(fc.nat()), fc.nat()), ([fromClient, fromMember, places, before]) => {
    const { calls } = opened();
    for (const piece of divide(fromClient, places)) calls.fromClient(piece, 0);
    if (before % 3 > 0) calls.endStreams(before % 3 - 2);
    const received = relayed(calls, divide(fromMember, places), before);
    const added = received.length - fromMember.length;
    let end = added ? received.indexOf("quorate!") + 8 : 0;
    const resets = added && [17, 34].map((bytes) => (added - bytes) / 13).find(Number.isInteger);
    assert.deepEqual(typesIn(received.subarray(end, end += 13 * resets)), Array(resets).fill(RESET));
    assert.ok(Buffer.concat([received.subarray(0, end - added), received.subarray(end)]).equals(fromMember));
  }, 3000);
});
