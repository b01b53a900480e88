import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import * as fc from "fast-check";
import { printable } from "../../../lib/core/text.ts";
import { type ObjectIdentity, type Outline, readOutline } from "../../../lib/kv/restore/outline.ts";
import {
  isOwnerGone,
  type LiveObject,
  type Remark,
  remarkOnAddresses,
  remarkOnDefinition,
  remarkOnDeletion,
  remarkOnNamespace,
  remarkOnOwners,
  remarkOnVolume,
} from "../../../lib/kv/restore/references.ts";
import { holds, mutationsOf } from "../../rig/fuzz.ts";

const OWNER: ObjectIdentity = { apiVersion: "v1", kind: "Secret", name: "a", uid: "ours" };
const OBJECT: Outline = { ...OWNER, owners: [], fields: {} };

const outcome = (remark: Remark | undefined): string => !remark ? "-" : "skip" in remark ? remark.skip : remark.level;
const outlineOf = (value: string): ReturnType<typeof readOutline> =>
  readOutline({ key: Buffer.from("/a"), value: Buffer.from(value, "latin1") }, undefined);

Deno.test("what the state of a definition, a namespace or a volume means for an object", () => {
  const there = { uid: "ours", deleting: false };
  const cases: [live: LiveObject, planned: boolean, outcomes: string][] = [
    ["absent", false, "warn - warn"],
    ["absent", true, "- - -"],
    ["unknown", false, "- - -"],
    [there, false, "- - info"],
    [{ ...there, claimUid: "ours" }, false, "- - info"],
    [{ ...there, claimUid: "theirs" }, false, "- - warn"],
    [{ ...there, deleting: true }, true, "deleting deleting warn"],
  ];
  for (const [live, planned, expected] of cases) {
    const referent = { key: "/k", live, planned };
    const remarks = [remarkOnDefinition(referent), remarkOnNamespace(referent), remarkOnVolume(OBJECT, referent)];
    assert.equal(remarks.map(outcome).join(" "), expected, JSON.stringify(referent));
  }
  assert.equal(outcome(remarkOnDeletion(OBJECT)), "-");
  assert.equal(outcome(remarkOnDeletion({ ...OBJECT, deletionTimestamp: "2026-01-01T00:00:00Z" })), "deleting");
});

Deno.test("an owner is matched by its UID", () => {
  const cases: [LiveObject, boolean][] = [
    ["absent", true],
    ["unknown", false],
    [{ uid: "ours", deleting: false }, false],
    [{ uid: "ours", deleting: true }, true],
    [{ uid: "theirs", deleting: false }, true],
  ];
  for (const [live, expected] of cases) assert.equal(isOwnerGone(OWNER, live), expected, JSON.stringify(live));
});

Deno.test("a Service is held back only by another that has one of its addresses", () => {
  const cases: [spec: object, address: string, holder: string, outcome: string][] = [
    [{ clusterIP: "10.0.0.1" }, "cluster IP 10.0.0.1", "/theirs", "addressTaken"],
    [{ clusterIP: "10.0.0.1" }, "cluster IP 10.0.0.1", "/ours", "-"],
    [{ clusterIP: "10.0.0.1" }, "cluster IP 10.0.0.2", "/theirs", "-"],
    [{ clusterIPs: ["10.0.0.1", "fd00::1"] }, "cluster IP fd00::1", "/theirs", "addressTaken"],
    [{ clusterIP: "None" }, "cluster IP None", "/theirs", "-"],
    [{ ports: [{ nodePort: 30001 }] }, "node port 30001", "/theirs", "addressTaken"],
    [{ healthCheckNodePort: 30001 }, "node port 30001", "/theirs", "addressTaken"],
    [{ ports: [{ nodePort: 0 }] }, "node port 0", "/theirs", "-"],
  ];
  for (const [spec, address, holder, expected] of cases) {
    const remark = remarkOnAddresses("/ours", { ...OBJECT, fields: { spec } }, new Map([[address, holder]]));
    assert.equal(outcome(remark), expected, JSON.stringify(spec));
  }
});

Deno.test("an object is held back when all its owners are gone, and each of those is named", async () => {
  await holds(fc.array(fc.tuple(fc.boolean(), fc.string({ unit: "binary" })), { maxLength: 4 }), (states) => {
    const owners = states.map(([, name], index) => ({ ...OWNER, name, uid: `uid-${index}` }));
    const remark = remarkOnOwners({ ...OBJECT, owners }, owners.filter((_, index) => states[index][0]));
    const [someGone, someLeft] = [true, false].map((state) => states.some(([isGone]) => isGone === state));
    assert.equal(outcome(remark), !someGone ? "-" : someLeft ? "warn" : "ownerGone");
    const text = remark?.text ?? "";
    assert.deepEqual(owners.map(({ uid }) => text.includes(uid)), states.map(([isGone]) => isGone));
    assert.equal(printable(text), text);
  }, 300);
});

Deno.test("any value is an object, opaque or neither", async () => {
  const json = JSON.stringify({ apiVersion: "v1", kind: "Pod", metadata: { name: "p", ownerReferences: [OWNER] } });
  const protobuf = "k8s\0\x0a\x09\x0a\x02v1\x12\x03Pod\x12\x05\x0a\x03\x0a\x01p";
  assert.deepEqual((outlineOf(json) as Outline).owners, [OWNER]);
  assert.equal((outlineOf(protobuf) as Outline).name, "p");
  for (const value of ["k8s:enc:aesgcm:v1:a:x", "\xd9\xd9\xf7x"]) assert.equal(outlineOf(value), "opaque");
  for (const value of ["", "{", "{}", "k8s\0x", '{"kind":"Pod"}']) assert.equal(outlineOf(value), undefined);
  await holds(mutationsOf([json, protobuf]), (value) => {
    const outline = outlineOf(value);
    return typeof outline !== "object" || [outline, ...outline.owners].every(({ uid }) => typeof uid === "string");
  });
});
