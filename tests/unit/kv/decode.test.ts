import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import * as fc from "fast-check";
import protobuf from "protobufjs/light.js";
import { parse } from "yaml";
import { isKind } from "../../../lib/core/errors.ts";
import { printable, printableJson } from "../../../lib/core/text.ts";
import { decodeObject } from "../../../lib/kv/decode/object.ts";
import { objectYaml } from "../../../lib/kv/decode/yaml.ts";
import { holds } from "../../rig/fuzz.ts";

const INCOMPLETE = "this object is incomplete; quorate kv restore puts all of it back";

type Field = [number, string | number | Uint8Array];

function message(...fields: Field[]): Buffer {
  const writer = protobuf.Writer.create();
  for (const [number, value] of fields) {
    if (typeof value === "number") writer.uint32(number << 3).int64(value);
    else writer.uint32(number << 3 | 2).bytes(Buffer.from(value));
  }
  return Buffer.from(writer.finish());
}

function stored(apiVersion: string, kind: string, ...fields: Field[]): Buffer {
  const wrapper = message([1, message([1, apiVersion], [2, kind])], [2, message(...fields)], [3, ""], [4, ""]);
  return Buffer.concat([Buffer.from("k8s\0"), wrapper]);
}

const entry = (key: string, value: string) => message([1, key], [2, value]);
const yamlOf = (value: string | Buffer) => objectYaml(decodeObject(Buffer.from(value)));
const assertHarmless = (text: string) =>
  assert.equal(printable(text.replace(/[\n\t]/g, "")), text.replace(/[\n\t]/g, ""));

const METADATA = message(
  [1, "db"],
  [2, ""],
  [7, 0],
  [8, message([1, 1767225600], [2, 0])],
  [9, message()],
  [11, entry("__proto__", "")],
  [13, message([1, "App"], [6, 0])],
  [14, "a/b"],
  [17, message([7, message([1, '{"f:data":{}}'])])],
);
const SECRET = stored("v1", "Secret", [1, METADATA], [2, entry("word", "hi")], [3, "Opaque"], [5, 1]);

Deno.test("a Secret is printed whole, without its empty fields", () => {
  assert.equal(
    yamlOf(SECRET),
    `apiVersion: v1
data:
  word: aGk=
immutable: true
kind: Secret
metadata:
  creationTimestamp: "2026-01-01T00:00:00Z"
  finalizers:
  - a/b
  labels:
    "__proto__": ""
  managedFields:
  - fieldsV1:
      f:data: {}
  name: db
  ownerReferences:
  - controller: false
    kind: App
type: Opaque
`,
  );
});

Deno.test("whatever is left out is named", () => {
  const metadata: Field = [1, message([1, "a"])];
  assert.equal(
    yamlOf(stored("apps/v1", "Deployment", metadata, [2, "spec"], [3, "status"])),
    "# Left out: all but the type and metadata (14 B)\n" +
      `apiVersion: apps/v1\nitems: ${INCOMPLETE}\nkind: Deployment\nmetadata:\n  name: a\n  selfLink:\n  - ${INCOMPLETE}\n`,
  );
  const later = stored("v1", "ConfigMap", [1, message([30, "x"])], [9, 1]);
  assert.deepEqual(decodeObject(later).leftOut, [
    "unknown fields of metadata (4 B)",
    "unknown fields of the object (2 B)",
  ]);
  assert.equal(decodeObject(later).object.items, INCOMPLETE);
  assert.deepEqual(decodeObject(stored("other/v1", "Secret", metadata, [2, "x"])).leftOut.length, 1);
});

Deno.test("large integers keep their digits", () => {
  const json = '{"big":9223372036854775807,"half":0.5}';
  assert.equal(yamlOf(json), "big: 9223372036854775807\nhalf: 0.5\n");
  assert.equal(printableJson(decodeObject(Buffer.from(json)).object), json);
});

Deno.test("what is no object is refused with the reason", () => {
  const reasons: [string | Buffer, RegExp][] = [
    ["", /neither/],
    ["[1]", /neither/],
    ['{"a":', /neither/],
    [Buffer.from('{"a":"\xff"}', "latin1"), /neither/],
    [Buffer.of(0xd9, 0xd9, 0xf7, 0xa0), /CBOR/],
    ["k8s\0", /damaged/],
    [SECRET.subarray(0, 40), /damaged/],
    [`${'{"a":'.repeat(300)}1${"}".repeat(300)}`, /nested/],
  ];
  for (const [value, reason] of reasons) assert.throws(() => yamlOf(value), reason);
});

Deno.test("any JSON reads back the same in YAML 1.1 and 1.2, and is harmless on a terminal", async () => {
  const pieces = [
    ..." \n\n\t\r\x1b\x7f\x85\x9b\u2028\u202e\ufeff\ud800#:-'\"\\|aé1",
    "yes",
    "n",
    "<<",
    "=",
    "1:30",
    "0o7",
    "---",
    "null",
    "e1",
  ];
  const text = fc.oneof(fc.string({ unit: fc.constantFrom(...pieces), maxLength: 6 }), fc.string({ unit: "binary" }));
  const { value } = fc.letrec((tie) => ({
    value: fc.oneof(
      { maxDepth: 3 },
      text,
      text,
      fc.integer(),
      fc.boolean(),
      fc.constant(null),
      fc.array(tie("value"), { maxLength: 3 }),
      fc.dictionary(text, tie("value"), { maxKeys: 3 }),
    ),
  }));
  await holds(fc.dictionary(text, value, { maxKeys: 4 }), (object) => {
    const json = JSON.stringify(object);
    const yaml = yamlOf(json);
    assertHarmless(yaml);
    for (const version of ["1.1", "1.2"] as const) assert.deepEqual(parse(yaml, { version }), JSON.parse(json), yaml);
  }, 2000);
});

Deno.test("damaged protobuf is printed harmlessly or refused", async () => {
  const edits = fc.array(fc.tuple(fc.nat(SECRET.length - 1), fc.nat(255)), { minLength: 1, maxLength: 4 });
  let printed = 0;
  await holds(edits, (changes) => {
    const value = Buffer.from(SECRET);
    for (const [at, byte] of changes) value[at] = byte;
    try {
      assertHarmless(yamlOf(value));
      printed++;
    } catch (error) {
      if (!isKind(error, "failed")) throw error;
    }
  }, 3000);
  assert.ok(printed > 100 && printed < 2900, `${printed}`);
});
