import assert from "node:assert/strict";
import protobuf from "protobufjs";
import { methodCodec } from "../../../lib/etcd/wire/codec.ts";
import { schema } from "../../../lib/etcd/wire/schema.ts";

/** A message with every field set. Txn contains itself, hence the depth. */
function filled(type, depth = 0) {
  const value = (field) => {
    if (field.resolvedType instanceof protobuf.Type) return filled(field.resolvedType, depth + 1);
    if (field.resolvedType) return Object.keys(field.resolvedType.values).at(-1);
    return { string: "text", bytes: Uint8Array.of(0, 255), bool: true }[field.type] ?? "1152921504606846977";
  };
  const fields = depth > 3 ? [] : type.fieldsArray;
  return Object.fromEntries(fields.map((field) => [field.name, field.repeated ? [value(field)] : value(field)]));
}

Deno.test("messages that are loaded on demand are coded as with the whole schema", () => {
  const whole = protobuf.Root.fromJSON(schema).lookup("etcdserverpb");
  const methods = whole.nestedArray.flatMap((entry) => entry.methodsArray ?? []);
  assert.ok(methods.length > 30);
  for (const { parent, name, resolvedRequestType: request, resolvedResponseType: response } of methods) {
    const codec = methodCodec(parent.name, name);
    assert.deepEqual(codec.encode(filled(request)), request.encode(request.fromObject(filled(request))).finish(), name);
    const reply = response.encode(response.fromObject(filled(response))).finish();
    const expected = response.toObject(response.decode(reply), { longs: String, enums: String, defaults: true });
    assert.deepEqual(codec.decode(reply), expected, name);
  }
});
