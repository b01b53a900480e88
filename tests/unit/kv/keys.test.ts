import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import * as fc from "fast-check";
import { QuorateError } from "../../../lib/core/errors.ts";
import { printable } from "../../../lib/core/text.ts";
import { escapeBytes, unescapeBytes } from "../../../lib/kv/escape.ts";
import { Keyspace } from "../../../lib/kv/keyspace.ts";
import { formatResource, resourceOf } from "../../../lib/kv/encryption/resource.ts";

Deno.test("escaped bytes are printable, and come back the same", async () => {
  const piece = fc.oneof(
    fc.uint8Array({ maxLength: 4 }),
    fc.string({ unit: "binary", maxLength: 3 }).map((text) => Buffer.from(text)),
    fc.constantFrom("\\", "\\x41", "\u009b", "\u202e").map((text) => Buffer.from(text)),
    fc.constantFrom("c080", "eda080", "f4908080", "e282").map((hex) => Buffer.from(hex, "hex")),
  );
  await fc.assert(
    fc.property(fc.array(piece), (pieces) => {
      const text = escapeBytes(Buffer.concat(pieces));
      assert.equal(printable(text), text);
      assert.deepEqual(unescapeBytes(text), Buffer.concat(pieces));
    }),
    { seed: 1, numRuns: 2000 },
  );
  assert.equal(escapeBytes(Buffer.from("naïve 鍵 🔑")), "naïve 鍵 🔑");
});

Deno.test("a bad escape is a usage error", async () => {
  await fc.assert(
    fc.property(fc.string({ unit: fc.constantFrom("\\", "x", "4", "g") }), (text) => {
      try {
        unescapeBytes(text);
      } catch (error) {
        assert.ok(error instanceof QuorateError && error.kind === "usage");
      }
    }),
    { seed: 1 },
  );
});

Deno.test("a listed name leads back to its key", () => {
  for (const prefix of ["/registry", "/registry/", "/"]) {
    const keyspace = new Keyspace(prefix);
    for (const rest of ["pods/a", "/odd", "", "registry/a"]) {
      const key = Buffer.from(prefix.replace(/\/?$/, "/") + rest);
      assert.deepEqual(keyspace.key(keyspace.name(key)), key);
    }
  }
});

Deno.test("a key names its resource", () => {
  const cases: [string, string, string | undefined][] = [
    ["/registry/secrets/default/a", "", "secrets"],
    ["/registry/secrets/default/a", "/registry/secrets/", "secrets"],
    ["/registry/tenant/secrets/default/a", "/registry/tenant/", "secrets"],
    ["/own/deployments/default/a", "/own/", "deployments.apps"],
    ["/registry/minions/a", "/registry/", "nodes"],
    ["/registry/services/specs/default/a", "", "services"],
    ["/registry/services/endpoints/default/a", "", "endpoints"],
    ["/registry/example.com/widgets/default/a", "", "widgets.example.com"],
    ["/own/secrets/default/a", "", undefined],
    ["/registry/health", "", undefined],
  ];
  for (const [key, root, expected] of cases) {
    const resource = resourceOf(key, root);
    assert.equal(resource && formatResource(resource), expected, key);
  }
});
