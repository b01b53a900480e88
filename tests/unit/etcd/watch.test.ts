import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import * as fc from "fast-check";
import protobuf from "protobufjs/light.js";
import { piecesIn } from "../../../lib/etcd/watch.ts";
import { frame } from "../../../lib/net/grpc-framing.ts";

const field = (tag, bytes) => protobuf.Writer.create().uint32(tag).bytes(bytes).finish();

Deno.test("a watch's replies come whole and in order, however the bytes are cut", async () => {
  const replies = fc.array(fc.array(fc.nat(400), { maxLength: 8 }), { maxLength: 5 });
  const property = async ([sizes, chunkBytes, pieceBytes]) => {
    const sent = sizes.map((reply) => reply.map((size) => Buffer.alloc(size, size)));
    const wire = Buffer.concat(
      sent.map((messages) => frame(Buffer.concat(messages.map((message) => field(0x5a, field(0x12, message)))))),
    );
    const chunks = Array.from(
      { length: Math.ceil(wire.length / chunkBytes) },
      (_, n) => wire.subarray(n * chunkBytes, (n + 1) * chunkBytes),
    );
    const got = [[]];
    for await (const { events, whole } of piecesIn(chunks, pieceBytes)) {
      got.at(-1).push(...events.map(({ message }) => Buffer.from(message)));
      if (whole) got.push([]);
    }
    assert.deepEqual(got, [...sent, []]);
  };
  const size = fc.integer({ min: 1, max: 700 });
  await fc.assert(fc.asyncProperty(fc.tuple(replies, size, size), property), { seed: 16, numRuns: 500 });
});
