import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { createHash } from "node:crypto";
import { setImmediate as nextTurn } from "node:timers/promises";
import { gzipSync } from "node:zlib";
import * as fc from "fast-check";
import { unzipSync, zipSync } from "fflate";
import { SnapshotCheck } from "../../../lib/backup/format/checksum.ts";
import { readContents } from "../../../lib/backup/format/contents.ts";
import { chunksAhead, chunksOf, Damage, readRange, type Source } from "../../../lib/backup/format/source.ts";
import { writeZip } from "../../../lib/backup/format/zip.ts";
import { Scratch } from "../../../lib/backup/store/scratch.ts";
import { checkSource } from "../../../lib/backup/verify.ts";
import { QuorateError } from "../../../lib/core/errors.ts";
import { noProgress, silentLogger } from "../../../lib/sys/log.ts";
import { tempFolder } from "../../rig/temp.ts";

// From etcd 3.5.30's etcdctl, after three puts and a compacted delete; packed by Info-ZIP's `zip -fz`, which forces zip64.
const ZIP64 = Deno.readFileSync(new URL("etcdctl-zip64.zip", import.meta.url));
const SNAPSHOT = Buffer.from(Object.values(unzipSync(ZIP64))[0]);
const SHA256 = createHash("sha256").update(SNAPSHOT.subarray(0, -32)).digest("hex");
const work = { signal: new AbortController().signal, log: silentLogger, progress: noProgress };

function sourceOf(bytes: Uint8Array): Source {
  const readInto = (target: Buffer, offset: number) =>
    Promise.resolve(target.set(bytes.subarray(offset, offset + target.length)));
  return { size: bytes.length, modifiedMs: 0, chunkBytes: 5000, readInto };
}

function problemOf(bytes: Uint8Array): Promise<string> {
  return checkSource(sourceOf(bytes), work).then(({ sha256 }) => sha256, (error) => {
    assert.ok(error instanceof Damage, error);
    return error.problem;
  });
}

function mutations(bytes: Uint8Array, places = fc.nat(bytes.length - 1)) {
  return fc.array(fc.tuple(places, fc.nat(255)), { minLength: 1, maxLength: 6 }).map((changes) => {
    const copy = Uint8Array.from(bytes);
    for (const [at, value] of changes) copy[at] = value;
    return copy;
  });
}

Deno.test("a snapshot tells its revision, even a compacted deletion's, and its members", async () => {
  assert.deepEqual(await readContents(sourceOf(SNAPSHOT)), {
    revision: 5,
    compactedRevision: 5,
    storageVersion: undefined,
    authVersion: 2,
    alarms: [],
    members: [{ name: "m1", peerUrls: ["http://127.0.0.1:2380"], learner: false }],
  });
});

Deno.test("the checksum does not depend on how the bytes are cut", async () => {
  const cuts = fc.array(fc.oneof(fc.nat(SNAPSHOT.length), fc.nat(70).map((back) => SNAPSHOT.length - back)));
  await fc.assert(
    fc.property(cuts, (points) => {
      const check = new SnapshotCheck();
      [0, ...points.toSorted((a, b) => a - b)].forEach((from, i, all) =>
        check.update(SNAPSHOT.subarray(from, all[i + 1]))
      );
      assert.equal(check.finish().sha256, SHA256);
    }),
    { seed: 1, numRuns: 200 },
  );
});

Deno.test("reading ahead spares the chunk in hand, hands on a failure, and leaves no read under way", async () => {
  const places = fc.tuple(fc.nat(20_001), fc.option(fc.nat(4)), fc.option(fc.nat(4)));
  await fc.assert(
    fc.asyncProperty(places, async ([size, failAt, leaveAt]) => {
      const source = sourceOf(Buffer.alloc(size, "a pattern of 23 letters"));
      let underWay = 0;
      const readInto = async (target, offset) => {
        assert.equal(++underWay, 1);
        await source.readInto(target, offset);
        for (let turn = 0; turn < 3; turn++) await nextTurn();
        underWay--;
        if (offset / source.chunkBytes === failAt) throw new Error("the disk failed");
      };
      const outcomeOf = async (chunks) => {
        const seen = [];
        try {
          for await (const chunk of chunks) if (seen.push(chunk.toString()) - 1 === leaveAt) break;
        } catch (error) {
          seen.push(error.message);
        }
        return { seen, underWay };
      };
      assert.deepEqual(
        await outcomeOf(chunksAhead({ ...source, readInto }, work.signal)),
        await outcomeOf(chunksOf({ ...source, readInto }, work.signal)),
      );
    }),
    { seed: 17, numRuns: 200, examples: [[[0, null, null]], [[10_000, null, null]]] },
  );
});

Deno.test("each kind of bad file is named", async () => {
  const cases: [Uint8Array, string][] = [
    [new Uint8Array(), "cut"],
    [SNAPSHOT.subarray(0, 8192), "cut"],
    [SNAPSHOT.subarray(0, 8192 + 32), "cut"],
    [SNAPSHOT.subarray(0, -1), "cut"],
    [SNAPSHOT.subarray(0, -32), "no-checksum"],
    [Buffer.concat([SNAPSHOT, Buffer.from("\n")]), "checksum"],
    [Buffer.from("<html>Not Found</html>"), "not-a-snapshot"],
    [ZIP64.subarray(0, -30), "cut"],
    [zipSync({ a: SNAPSHOT, b: SNAPSHOT }), "zip"],
    [zipSync({ a: SNAPSHOT.subarray(0, 9000) }), "cut"],
    [zipSync({ "x/": new Uint8Array(), "x/a": SNAPSHOT, "__MACOSX/._a": new Uint8Array(3) }, { level: 0 }), SHA256],
    [ZIP64, SHA256],
    [gzipSync(SNAPSHOT), SHA256],
    [gzipSync(SNAPSHOT).subarray(0, -30), "zip"],
    [gzipSync(gzipSync(SNAPSHOT)), "not-a-snapshot"],
    [gzipSync(Buffer.concat([SNAPSHOT, Buffer.alloc(40e6)])), "database"],
    [zipSync({ a: Buffer.concat([SNAPSHOT, Buffer.alloc(40e6)]) }, { level: 0 }), "database"],
  ];
  for (const [index, [bytes, expected]] of cases.entries()) {
    assert.equal(await problemOf(bytes), expected, `case ${index}`);
  }
});

Deno.test("no changed snapshot verifies", async () => {
  await fc.assert(
    fc.asyncProperty(mutations(SNAPSHOT), async (bytes) => {
      assert.equal(await problemOf(bytes) === SHA256, SNAPSHOT.equals(bytes));
    }),
    { seed: 1, numRuns: 300 },
  );
});

Deno.test("a changed zip gives the same snapshot, or is named as damaged", async () => {
  const places = fc.oneof(fc.nat(ZIP64.length - 1), fc.nat(200).map((back) => ZIP64.length - 1 - back));
  await fc.assert(
    fc.asyncProperty(mutations(ZIP64, places), async (bytes) => {
      assert.ok([SHA256, "zip", "cut", "not-a-snapshot"].includes(await problemOf(bytes)));
    }),
    { seed: 1, numRuns: 600 },
  );
});

Deno.test("a scrambled database throws only our own errors", async () => {
  const pageStarts = fc.tuple(fc.integer({ min: 2, max: (SNAPSHOT.length >> 12) - 1 }), fc.nat(400));
  await fc.assert(
    fc.asyncProperty(mutations(SNAPSHOT, pageStarts.map(([page, at]) => page * 4096 + at)), async (bytes) => {
      await readContents(sourceOf(bytes)).catch((error) => assert.ok(error instanceof QuorateError, error));
    }),
    { seed: 1, numRuns: 1000 },
  );
});

Deno.test("another library reads our zip, with and without zip64", async () => {
  using folder = tempFolder();
  for (const zip64 of [false, true]) {
    await using scratch = await Scratch.create(folder.path, "test", false);
    const chunks = chunksOf(sourceOf(SNAPSHOT), work.signal);
    await writeZip(scratch, { name: "s", size: SNAPSHOT.length, modified: new Date(), chunks }, zip64);
    const bytes = await readRange(await scratch.finish(), 0, scratch.size);
    assert.ok(SNAPSHOT.equals(unzipSync(bytes).s));
    assert.deepEqual([await problemOf(bytes), bytes.includes("PK\x06\x06")], [SHA256, zip64]);
  }
});
