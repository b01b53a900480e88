import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import * as fc from "fast-check";
import { Deframer, frame } from "../../../lib/net/grpc-framing.ts";
import { holds } from "../../rig/fuzz.ts";

Deno.test("a frame is a zero, a big-endian length and the bytes", () => {
  assert.equal(frame(Uint8Array.of(0xab)).toString("hex"), "0000000001ab");
});

Deno.test("messages survive any cutting of the stream", async () => {
  const messages = fc.array(fc.uint8Array({ maxLength: 20 }).map((bytes) => Buffer.from(bytes)));
  await holds(fc.tuple(messages, fc.array(fc.nat(12))), ([sent, sizes]) => {
    const stream = Buffer.concat(sent.map(frame));
    const deframer = new Deframer();
    const received: Buffer[] = [];
    let offset = 0;
    for (const size of [...sizes, stream.length]) {
      received.push(...deframer.push(stream.subarray(offset, offset += size)));
      assert.equal(deframer.incomplete, Buffer.concat(received.map(frame)).length < Math.min(offset, stream.length));
    }
    assert.deepEqual(received, sent);
  });
});

Deno.test("what is not gRPC is refused before memory is taken for it", () => {
  for (
    const bytes of [Buffer.from("HTTP/1.1 400"), Buffer.from("0040000001", "hex"), Buffer.from("0100000000", "hex")]
  ) {
    assert.throws(() => new Deframer().push(bytes), /not gRPC, or is over 1 GiB/);
  }
});
