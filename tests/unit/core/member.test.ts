import assert from "node:assert/strict";
import * as fc from "fast-check";
import { clientEndpoints, decimalId, findMember, hexId, parseId, requireMember } from "../../../lib/core/member.ts";
import { holds, mutationsOf, unlessRefused } from "../../rig/fuzz.ts";

const members = [["a1", "node-1-0badcafe"], ["b2", "node-2"], ["c3", ""], ["d4", "b2"]].map(([id, name], index) => ({
  id,
  name,
  peerUrls: [`https://10.0.0.${index}:2380`, `https://[fd00::${index}]:2380`],
  clientUrls: [`https://10.0.0.${index}:2379`],
  learner: false,
  started: name !== "",
}));

Deno.test("a member is found by any of its names", () => {
  const cases = {
    "node-1": "a1",
    "node-1-0badcafe": "a1",
    " node-2 ": "b2",
    "0x00C3": "c3",
    "https://[fd00:0::2]:2380/": "c3",
    "https://10.0.0.3:2379": "d4",
    "http://10.0.0.3:2379": undefined,
    "node": undefined,
    "": undefined,
  };
  for (const [reference, id] of Object.entries(cases)) assert.equal(findMember(members, reference)?.id, id, reference);
});

Deno.test("an ambiguous or unknown member is refused with the candidates", () => {
  assert.throws(() => findMember(members, "b2"), { kind: "refused", message: /node-2 \(b2\) or b2 \(d4\)/ });
  assert.throws(() => requireMember(members, "x"), { kind: "not-found", message: /node-2 \(b2\), c3, b2/ });
});

Deno.test("only URLs that can be dialled are client endpoints", () => {
  const clientUrls = ["http://0.0.0.0:2379", "http://[::]:2379", "junk://", "http://a:1", "http://A:1/"];
  assert.deepEqual(clientEndpoints({ clientUrls }).map(({ url }) => url), ["http://a:1"]);
});

Deno.test("IDs keep all 64 bits", async () => {
  assert.equal(hexId("18446744073709551615"), "ffffffffffffffff");
  assert.throws(() => parseId("1ffffffffffffffff"), { kind: "usage" });
  await holds(
    fc.bigInt(0n, 2n ** 64n - 1n),
    (id) => assert.equal(decimalId(parseId(hexId(id).toUpperCase())), `${id}`),
  );
  await holds(mutationsOf(["0x8e9e05c52164694d", "0"]), (text) => {
    assert.match(unlessRefused(() => parseId(text)) ?? "0", /^(0|[1-9a-f][\da-f]{0,15})$/);
  });
});
