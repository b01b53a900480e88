// e2e/node/machine.test.ts has real etcd start on such a log.
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import CRC32C from "crc-32/crc32c.js";
import protobuf from "protobufjs/light.js";
import { commitWholeLog } from "../../../lib/etcd/wal-checksums.ts";
import { readWalPosition } from "../../../lib/etcd/wal.ts";
import { tempFolder } from "../../rig/temp.ts";

const numbers = (...values) =>
  values.reduce((writer, value, at) => writer.uint32(at + 1 << 3).uint64(value), protobuf.Writer.create());

/** Entries 1 to 3, of which the first is known to be committed. */
function log() {
  const entry = (index) => [2, numbers(0, 2, index).uint32(4 << 3 | 2).bytes(Buffer.alloc(2000, index)).finish()];
  let crc = 0;
  const frames = [[1, numbers(7, 8).finish()], entry(1), [3, numbers(2, 0, 1).finish()], entry(2), entry(3)].map(
    ([type, data]) => {
      const body = numbers(type, crc = CRC32C.buf(data, crc) >>> 0).uint32(3 << 3 | 2).bytes(data).finish();
      const frame = Buffer.alloc(8 + body.length + (-body.length & 7));
      frame.writeUInt32LE(body.length);
      frame[7] = body.length & 7 && 0x80 | -body.length & 7;
      return frame.set(body, 8), frame;
    },
  );
  return Buffer.concat([...frames, Buffer.alloc(4096)]);
}

Deno.test("every whole entry is committed, and a damaged log is left as it is", async () => {
  const rows = [
    ["a sound log", () => {}, 3],
    ["a torn last entry", (bytes) => bytes.fill(0, 5120), 2],
    ["a changed byte", (bytes) => bytes[3000]++, 1],
  ];
  for (const [name, befall, commit] of rows) {
    using folder = tempFolder();
    const bytes = log();
    befall(bytes);
    const path = folder.write("0-0.wal", bytes);
    for (const _ of [1, 2]) await commitWholeLog(folder.path);
    assert.equal((await readWalPosition(folder.path)).commit, commit, name);
    assert.equal(bytes.equals(Deno.readFileSync(path)), commit === 1, name);
  }
});
