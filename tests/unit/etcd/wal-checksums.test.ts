// e2e/node/machine.test.ts has real etcd start on such a log.
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import CRC32C from "crc-32/crc32c.js";
import protobuf from "protobufjs/light.js";
import { checkLog, commitWholeLog, readSoundPosition } from "../../../lib/etcd/wal-checksums.ts";
import { readWalPosition, walFrameAt } from "../../../lib/etcd/wal.ts";
import { tempFolder } from "../../rig/temp.ts";

const numbers = (...values) =>
  values.reduce((writer, value, at) => writer.uint32(at + 1 << 3).uint64(value), protobuf.Writer.create());

const OWNER = [1, numbers(7, 8).finish()];
const entry = (index) => [2, numbers(0, 2, index).uint32(4 << 3 | 2).bytes(Buffer.alloc(2000, index)).finish()];
const removal = (index, id) => [2, numbers(1, 2, index).uint32(4 << 3 | 2).bytes(numbers(0, 1, id).finish()).finish()];

/** A file that goes on from the checksum `crc`. */
function file(crc, records) {
  const frames = [[4, Buffer.alloc(0)], ...records].map(([type, data]) => {
    const body = numbers(type, crc = CRC32C.buf(data, crc) >>> 0).uint32(3 << 3 | 2).bytes(data).finish();
    const frame = Buffer.alloc(8 + body.length + (-body.length & 7));
    frame.writeUInt32LE(body.length);
    frame[7] = body.length & 7 && 0x80 | -body.length & 7;
    return frame.set(body, 8), frame;
  });
  return { crc, bytes: Buffer.concat([...frames, Buffer.alloc(4096)]) };
}

function frameStart(bytes, number, at = 0) {
  const { length, padding } = walFrameAt(bytes, at);
  return number === 0 ? at : frameStart(bytes, number - 1, at + 8 + length + padding);
}

/** The log of member 7, whose first entry is known to be committed. */
function log(later = [entry(2), entry(3)]) {
  return file(0, [OWNER, entry(1), [3, numbers(2, 0, 1).finish()], ...later]).bytes;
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

Deno.test("wherever the last write is torn or cut, the log's position and its mark are the entry before", async () => {
  using folder = tempFolder();
  // Each length of the entry before puts the sector's boundary at another place in the last record.
  for (let bytes = 0; bytes < 512; bytes += 7) {
    const before = [2, numbers(0, 2, 2).uint32(4 << 3 | 2).bytes(Buffer.alloc(bytes, 2)).finish()];
    const sector = Math.ceil((log([before]).length - 4096) / 512) * 512;
    for (const torn of [log([before, entry(3)]).fill(0, sector), log([before, entry(3)]).subarray(0, sector)]) {
      folder.write("0-0.wal", torn);
      const position = { memberId: "7", clusterId: "8", term: 2, index: 2 };
      assert.deepEqual(await readSoundPosition(folder.path), { ...position, commit: 1 }, `${bytes} bytes`);
      await commitWholeLog(folder.path);
      assert.deepEqual(await readWalPosition(folder.path), { ...position, commit: 2 }, `${bytes} bytes`);
    }
  }
});

Deno.test("the mark stops before a removal of the member itself", async () => {
  const rows = [
    ["its own", [entry(2), removal(3, 7), entry(4)], 2],
    ["another's", [entry(2), removal(3, 9), entry(4)], 4],
    ["one that a later leader has replaced", [entry(2), removal(3, 7), entry(3)], 3],
  ];
  for (const [name, later, commit] of rows) {
    using folder = tempFolder();
    folder.write("0-0.wal", log(later));
    await commitWholeLog(folder.path);
    assert.equal((await readWalPosition(folder.path)).commit, commit, name);
  }
});

Deno.test("only the newest file may be torn, and each goes on from the one before", async () => {
  const rows = [
    ["nothing", () => {}, "sound"],
    ["the oldest file is purged", (files) => files.shift(), "sound"],
    ["a hole in the newest", (files) => files[2].fill(0, 512, 1024), "torn"],
    ["a hole over a record's length", (files) => files[2].fill(0, 24, 512), "torn"],
    ["the newest ends inside a record", (files) => files[2] = files[2].subarray(0, 3000), "torn"],
    ["an older one does", (files) => files[1] = files[1].subarray(0, 3000), "damaged"],
    ["a hole in an older one", (files) => files[1].fill(0, 512, 1024), "damaged"],
    [
      "a record's length leads past the end",
      (files) => files[2][frameStart(files[2], 2) + 4] = 1,
      "damaged",
    ],
    ["the newest is empty", (files) => files[2] = Buffer.alloc(0), "damaged"],
    ["a missing file", (files) => files.splice(1, 1), "damaged"],
  ];
  for (const [name, befall, verdict] of rows) {
    using folder = tempFolder();
    let last = { crc: 0 };
    const files = [1, 3, 5].map((index) => (last = file(last.crc, [OWNER, entry(index), entry(index + 1)])).bytes);
    befall(files);
    files.forEach((bytes, at) => folder.write(`${at}-0.wal`, bytes));
    assert.equal((await checkLog(folder.path)).verdict, verdict, name);
  }
});
