// Logs that real etcd wrote are read in e2e/maintenance/recover-plan.test.ts.
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import * as fc from "fast-check";
import protobuf from "protobufjs/light.js";
import { readWalOwner, readWalPosition } from "../../../lib/etcd/wal.ts";
import { tempFolder } from "../../rig/temp.ts";

const OWNER = { memberId: "fedcba9876543210", clusterId: "8000000000000001" };
const FILE = "0000000000000000-0000000000000000.wal";

/** Numbers and bytes, as fields 1, 2, … */
function message(...values) {
  const writer = protobuf.Writer.create();
  values.forEach((value, index) =>
    value instanceof Uint8Array
      ? writer.uint32(index + 1 << 3 | 2).bytes(value)
      : writer.uint32(index + 1 << 3).uint64(String(value))
  );
  return writer.finish();
}

function record(type, ...values) {
  const body = message(type, 0xdeadbeef, message(...values));
  const padding = -body.length & 7;
  const head = Buffer.alloc(8);
  head.writeUInt32LE(body.length);
  head[7] = padding && 0x80 | padding;
  return Buffer.concat([head, body, Buffer.alloc(padding)]);
}

const METADATA = record(1, BigInt(`0x${OWNER.memberId}`), BigInt(`0x${OWNER.clusterId}`));
const entry = (term, index, bytes = 20) => record(2, 0, term, index, Buffer.alloc(bytes, 0xff));
const state = (commit) => record(3, 1, 0, commit);
const snapshot = (term, index) => record(5, index, term);
const logOf = (...records) => Buffer.concat([record(4), METADATA, ...records, Buffer.alloc(64)]);

Deno.test("a log's position is that of its last entry", async () => {
  const cases = [
    ["no entry", [logOf()], [0, 0, 0]],
    ["entries", [logOf(entry(2, 7), state(7), entry(3, 8))], [3, 8, 7]],
    ["a tail that was overwritten", [logOf(entry(2, 8), entry(2, 9), entry(3, 8))], [3, 8, 0]],
    ["a snapshot from the leader", [logOf(entry(2, 7), snapshot(4, 90))], [4, 90, 0]],
    ["a snapshot of its own", [logOf(entry(4, 95), snapshot(4, 90))], [4, 95, 0]],
    ["numbers that no log reaches", [logOf(entry(2, 7), entry(2, 2n ** 63n), state(2n ** 53n))], [2, 7, 0]],
    ["a file that was just begun", [logOf(entry(1, 1)), logOf(entry(2, 7)), logOf(state(7))], [2, 7, 7]],
    ["entries of megabytes", [logOf(entry(2, 7, 3e6), entry(2, 8, 1e6), entry(2, 9))], [2, 9, 0]],
    ["megabytes of entries", [logOf(...Array.from({ length: 20_000 }, (_, at) => entry(2, at, at % 99)))], [
      2,
      19_999,
      0,
    ]],
  ];
  for (const [name, files, [term, index, commit]] of cases) {
    using folder = tempFolder();
    files.forEach((bytes, number) => folder.write(FILE.replace("0-", `${number}-`), bytes));
    folder.write("1.tmp", logOf(entry(9, 9)));
    assert.deepEqual(await readWalPosition(folder.path), { ...OWNER, term, index, commit }, name);
    assert.deepEqual(await readWalOwner(folder.path), OWNER, name);
  }
});

Deno.test("a folder that is missing or empty holds no log, and one that cannot be read is an error", async () => {
  using folder = tempFolder();
  for (const path of [folder.path, folder.file("missing")]) assert.equal(await readWalPosition(path), undefined);
  Deno.mkdirSync(folder.file(FILE));
  folder.write(`${FILE}/inside`, "");
  await assert.rejects(readWalPosition(folder.path), { kind: "usage", message: /cannot read etcd's log/ });
});

Deno.test("a log that is cut at any byte gives its last whole entry", async () => {
  using folder = tempFolder();
  const entries = [entry(1, 1), entry(1, 2, 200), entry(1, 3)];
  const whole = logOf(...entries);
  const endOf = (part) => whole.indexOf(part) + 8 + part.readUInt32LE();
  for (let size = 0; size <= whole.length; size++) {
    folder.write(FILE, whole.subarray(0, size));
    const index = size < endOf(METADATA) ? undefined : entries.filter((part) => endOf(part) <= size).length;
    assert.equal((await readWalPosition(folder.path))?.index, index, `at ${size}`);
  }
});

Deno.test("a damaged log gives numbers that can be stored, and no error", async () => {
  using folder = tempFolder();
  const whole = logOf(snapshot(1, 1), entry(2, 7), state(7), entry(2, 8, 200), entry(3, 9));
  const run = fc.oneof(fc.uint8Array({ maxLength: 12 }), fc.nat(12).map((size) => Buffer.alloc(size, 0xff)));
  const damage = fc.array(fc.tuple(fc.nat(whole.length - 12), run), { minLength: 1, maxLength: 4 });
  for (const edits of await fc.sample(damage, { seed: 20, numRuns: 600 })) {
    const bytes = Buffer.from(whole);
    for (const [at, written] of edits) bytes.set(written, at);
    folder.write(FILE, bytes);
    const [owner, position] = [await readWalOwner(folder.path), await readWalPosition(folder.path)];
    const shown = Deno.inspect({ edits, position }, { depth: 5 });
    if (edits.every(([at]) => at >= whole.indexOf(METADATA) + METADATA.length)) assert.deepEqual(owner, OWNER, shown);
    if (!position) continue;
    assert.match(`${position.clusterId} ${position.memberId}`, /^[\da-f]{1,16} [\da-f]{1,16}$/, shown);
    assert.ok([position.term, position.index, position.commit].every(Number.isSafeInteger), shown);
  }
});
