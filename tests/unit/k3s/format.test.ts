import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import * as fc from "fast-check";
import { QuorateError } from "../../../lib/core/errors.ts";
import {
  bootstrapKey,
  compareFiles,
  decodePayload,
  encodePayload,
  FIELDS,
  seal,
  unseal,
} from "../../../lib/k3s/format.ts";
import { BOOTSTRAP_SAMPLE as sample } from "../../rig/bootstrap-sample.ts";

const file = (text: string, time?: string) => ({
  content: Buffer.from(text),
  modified: time === undefined ? undefined : new Date(time),
});

Deno.test("the sample is written byte for byte, and read", () => {
  const payload = { ETCDServerCA: file("hello\n", "2024-01-02T03:04:05Z") };
  assert.equal(bootstrapKey(sample.passphrase), sample.key);
  assert.equal(encodePayload(payload), sample.plaintext);
  assert.equal(seal(sample.passphrase, sample.plaintext, Buffer.from(sample.saltAndNonce, "hex")), sample.value);
  assert.deepEqual(decodePayload(unseal(sample.passphrase, sample.value)!), payload);
});

Deno.test("another passphrase, a changed character or a cut value opens nothing", () => {
  assert.equal(unseal("other", sample.value), undefined);
  for (let at = 0; at < sample.value.length - 3; at += 7) {
    const changed = sample.value.slice(0, at) + (sample.value[at] === "A" ? "B" : "A") + sample.value.slice(at + 1);
    assert.equal(unseal(sample.passphrase, changed), undefined);
    assert.equal(unseal(sample.passphrase, sample.value.slice(0, at)), undefined);
  }
});

Deno.test("times are written as Go writes them", () => {
  for (const time of ["2024-01-02T03:04:00Z", "2024-01-02T03:04:10.5Z", "2024-01-02T03:04:10.012Z"]) {
    assert.equal(JSON.parse(encodePayload({ ServerCA: file("", time) })).ServerCA.Timestamp, time);
  }
});

Deno.test("the early shape, zones and nanoseconds are read, and unknown fields are skipped", () => {
  const ClientCA = { Timestamp: "2024-01-02T05:04:05.123456789+02:00", Content: "Yg==" };
  assert.deepEqual(decodePayload(JSON.stringify({ ServerCA: "YQ==", ClientCA, "../../evil": "YQ==" })), {
    ServerCA: file("a"),
    ClientCA: file("b", "2024-01-02T03:04:05.123Z"),
  });
});

Deno.test("content decides whether files differ, and time decides how", () => {
  const cases = [
    [file("a", "2025"), file("a", "2024"), "same"],
    [file("a", "2025"), file("b", "2024"), "newer"],
    [file("a", "2023"), file("b", "2024"), "older"],
    [file("a", "2023"), file("b"), "newer"],
    [undefined, file("b"), "missing"],
    [file("a", "2023"), undefined, "not-stored"],
  ] as const;
  for (const [local, stored, state] of cases) {
    assert.deepEqual(compareFiles({ ServerCA: local }, { ServerCA: stored }).map((each) => each.state), [state]);
  }
});

Deno.test("any stored JSON is read or refused", async () => {
  const entry = fc.oneof(fc.jsonValue(), fc.record({ Timestamp: fc.jsonValue(), Content: fc.base64String() }));
  const text = fc.oneof(fc.string(), fc.dictionary(fc.constantFrom(...FIELDS), entry).map((d) => JSON.stringify(d)));
  await fc.assert(
    fc.property(text, (json) => {
      try {
        decodePayload(json);
      } catch (error) {
        if (!(error instanceof QuorateError)) throw error;
      }
    }),
    { seed: 1, numRuns: 500 },
  );
});
