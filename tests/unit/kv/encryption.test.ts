import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import * as fc from "fast-check";
import { QuorateError } from "../../../lib/core/errors.ts";
import { parseEncryptionConfig } from "../../../lib/kv/encryption/config.ts";
import { EncryptionReport } from "../../../lib/kv/encryption/report.ts";
import { Keyring } from "../../../lib/kv/encryption/keyring.ts";
import { Keyspace } from "../../../lib/kv/keyspace.ts";
import { needsWrite } from "../../../lib/kv/put.ts";

const SECRET = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=";
const OTHER = Buffer.alloc(32, 9).toString("base64");
const KEY = Buffer.from("/registry/secrets/default/a");
const OBJECT = Buffer.from("k8s\0hi");

const local = (type: string, secret = SECRET, name = "1") => `{${type}: {keys: [{name: ${name}, secret: ${secret}}]}}`;
const file = (providers: string[], resources = "secrets") =>
  `kind: EncryptionConfiguration\nresources:\n  - resources: [${resources}]\n    providers: [${
    providers.join(", ")
  }]\n`;
const keyring = (...providers: string[]) => new Keyring(parseEncryptionConfig(file(providers), "f"), new Keyspace());
const stored = (type: string, hex: string) =>
  Buffer.concat([Buffer.from(`k8s:enc:${type}:v1:1:`), Buffer.from(hex, "hex")]);

Deno.test("known ciphertexts open", () => {
  const cbc = stored("aescbc", "000102030405060708090a0b0c0d0e0f0a31800c6728475be6d62a6e822425c9");
  const gcm = stored("aesgcm", "000102030405060708090a0b2c3aa51bad8c6950867ff5a103899e07cb101f672756");
  const ring = keyring(local("aescbc"), local("aesgcm"));
  assert.deepEqual(ring.open(KEY, cbc), { plain: OBJECT, current: true, doubtful: false });
  assert.deepEqual(ring.open(KEY, gcm), { plain: OBJECT, current: false, doubtful: false });
  assert.equal(ring.open(Buffer.from("/registry/secrets/default/b"), gcm).plain, undefined);
});

Deno.test("what is sealed opens, and damage never throws", async () => {
  for (const type of ["aescbc", "aesgcm", "secretbox"]) {
    const ring = keyring(local(type));
    await fc.assert(
      fc.property(fc.uint8Array({ maxLength: 70 }), fc.nat(), (bytes, cut) => {
        const sealed = ring.seal(KEY, Buffer.from(bytes));
        assert.deepEqual(ring.open(KEY, sealed).plain, Buffer.from(bytes));
        const damaged = ring.open(KEY, sealed.subarray(0, cut % sealed.length));
        if (type !== "aescbc") assert.equal(damaged.plain, undefined);
      }),
      { seed: 1 },
    );
  }
});

Deno.test("a wrong CBC key of the same name neither hides the right one nor passes the report", () => {
  const both = keyring(local("aescbc", OTHER), local("aescbc"));
  const report = new EncryptionReport(keyring(local("aescbc", OTHER)));
  // Varying the IV of one block gives every last byte, and so valid padding, under the wrong key.
  for (let last = 0; last < 256; last++) {
    const iv = Buffer.alloc(16).fill(last, 15);
    const value = stored(
      "aescbc",
      Buffer.concat([iv, Buffer.from("0a31800c6728475be6d62a6e822425c9", "hex")]).toString("hex"),
    );
    report.add(KEY, value);
  }
  assert.equal(report.summary().unreadable, 256);
  const right = keyring(local("aescbc"));
  for (let round = 0; round < 1000; round++) assert.deepEqual(both.open(KEY, right.seal(KEY, OBJECT)).plain, OBJECT);
});

Deno.test("what cannot be opened or sealed names the provider and key", () => {
  const ring = keyring("{kms: {name: vault}}", local("aescbc"));
  assert.throws(() => ring.mustOpen(KEY, Buffer.from("k8s:enc:kms:v2:vault:x")), /kms provider "vault".*only the KMS/);
  assert.throws(() => ring.mustOpen(KEY, stored("aesgcm", "00")), /aesgcm key "1".*no such key for secrets/);
  assert.throws(() => ring.mustOpen(KEY, OBJECT), /no identity provider for secrets/);
  assert.throws(() => ring.seal(KEY, OBJECT), /kms provider "vault" writes secrets/);
  assert.throws(() => ring.seal(Buffer.from("/own/secrets/a"), OBJECT), /--key-prefix/);
});

Deno.test("put rewrites an equal value only to move it to the first key", () => {
  const [old, rotated] = [keyring(local("aescbc")), keyring(local("aesgcm"), local("aescbc"))];
  const kv = { key: KEY, value: old.seal(KEY, OBJECT), createRevision: 2, modRevision: 2, version: 1 };
  const decide = (ring: Keyring, value: Buffer = OBJECT) =>
    needsWrite({ key: KEY, value, keyring: ring, force: false, dryRun: false }, ring.seal(KEY, value), kv);
  assert.equal(decide(old), false);
  assert.equal(decide(rotated), true);
  assert.throws(() => decide(keyring("{identity: {}}", local("aescbc"))), /would store plaintext/);
  for (const foreign of [local("aescbc", OTHER), local("aescbc", SECRET, "2"), local("secretbox")]) {
    assert.throws(() => decide(keyring(foreign)), /cannot open .* aescbc key "1".*--force/);
  }
  assert.throws(() => decide(old, kv.value), /encrypted already/);
  assert.throws(() => decide(old, Buffer.from("hunter3\n")), /is a Kubernetes object.*--force/);
  for (const object of ["k8s\0other", ' {"kind":"Secret"}']) assert.equal(decide(old, Buffer.from(object)), true);
});

Deno.test("a mistake in the file is named, and the secret is not", () => {
  const cases: [string, RegExp][] = [
    ["kind: Pod", /not EncryptionConfiguration/],
    [file([]), /resources\[0\].providers must be a list/],
    [file([local("aescbc", SECRET.slice(4))]), /has 29 bytes/],
    [file([local("aescbc", `${SECRET}x`)]), /keys\[0\].secret is not base64/],
    [file([local("rot13")]), /exactly one of/],
    [file([local("aescbc")], "'*.', secrets"), /masked by the earlier "\*\."/],
    [file([local("aescbc")], "Secrets"), /lower case/],
    [file([local("aescbc", `"${SECRET}`)]), /line \d is not valid YAML/],
  ];
  for (const [text, message] of cases) {
    assert.throws(
      () => parseEncryptionConfig(text, "f"),
      (error: Error) => message.test(error.message) && !error.message.includes(SECRET.slice(8, 24)),
      text,
    );
  }
});

Deno.test("a mangled file is read or refused", async () => {
  const text = file([local("aescbc"), "{identity: {}}"], "secrets, '*.apps'");
  const edit = fc.tuple(
    fc.nat(text.length),
    fc.nat(6),
    fc.constantFrom("", "\n", "*a", "&a ", "<<: ", "[", ": ", "!x ", "---\n"),
  );
  await fc.assert(
    fc.property(fc.array(edit, { maxLength: 3 }), (edits) => {
      try {
        parseEncryptionConfig(edits.reduce((s, [at, cut, put]) => s.slice(0, at) + put + s.slice(at + cut), text), "f");
      } catch (error) {
        assert.ok(error instanceof QuorateError && error.kind === "usage", String(error));
      }
    }),
    { seed: 1, numRuns: 500 },
  );
});
