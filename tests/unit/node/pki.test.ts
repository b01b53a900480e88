import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { createHash, createPublicKey, X509Certificate } from "node:crypto";
import { isNodeToken, newNodeToken, supervisorsCa } from "../../../lib/discovery/sources/node-token.ts";
import { makeCertificate, newPrivateKey } from "../../../lib/net/x509.ts";
import { BACKDATE_MS, fingerprintOf, isSignedBy, newCa } from "../../../lib/node/pki/authority.ts";
import { currentLeaf, isLeafDue } from "../../../lib/node/pki/leaves.ts";
import { clientsInTheWay, nodesBehind } from "../../../lib/node/rules/rotation.ts";

const HOUR_MS = 3_600_000;
const [OLD, NEW] = [await newCa(), await newCa()];
const WISH = { commonName: "member", hosts: ["10.0.0.1", "cp1", "::1"], lifetimeMs: 3 * HOUR_MS };

async function leafSignedAt(atMs, wish = WISH) {
  const key = newPrivateKey();
  const validity = { fromMs: atMs - BACKDATE_MS, untilMs: atMs + wish.lifetimeMs };
  return { key, cert: await makeCertificate({ key, ...wish, ...validity }, OLD) };
}

Deno.test("a leaf is due at two thirds of its life, and when it is not what is wished", async () => {
  const signedMs = Date.UTC(2030, 0);
  const leaf = new X509Certificate((await leafSignedAt(signedMs)).cert);
  const cases = [
    [0, {}, false],
    [2 * HOUR_MS - 1000, {}, false],
    [2 * HOUR_MS, {}, true],
    [4 * HOUR_MS, {}, true],
    [-BACKDATE_MS, {}, false],
    [-BACKDATE_MS - 1, {}, true],
    [0, { lifetimeMs: 3 * HOUR_MS + 999 }, false],
    [0, { lifetimeMs: 4 * HOUR_MS }, true],
    [0, { lifetimeMs: HOUR_MS }, true],
    [0, { commonName: "other" }, true],
    [0, { commonName: undefined }, true],
    [0, { hosts: ["::1"] }, false],
    [0, { hosts: ["10.0.0.1", "10.0.0.2"] }, true],
    [0, { hosts: ["cp2"] }, true],
  ];
  for (const [ageMs, change, due] of cases) {
    assert.equal(isLeafDue(leaf, { ...WISH, ...change }, signedMs + ageMs), due, JSON.stringify([ageMs, change]));
  }
});

Deno.test("a leaf that was just signed is kept, whatever its name and lifetime", async () => {
  for (const commonName of [undefined, "root", "system:kube-apiserver", "a.b@c_d-e"]) {
    for (const lifetimeMs of [HOUR_MS + 1, HOUR_MS + 999, 365 * 24 * HOUR_MS, 36_500 * 24 * HOUR_MS]) {
      const leaf = await currentLeaf({}, { commonName, lifetimeMs }, OLD);
      assert.equal(await currentLeaf(leaf, { commonName, lifetimeMs }, OLD), leaf, `${commonName} ${lifetimeMs}`);
    }
  }
});

Deno.test("a renewal keeps the key, but a new CA or a damaged pair does not", async () => {
  const [fresh, worn, expired] = await Promise.all(
    [0, 2.5, 9].map((hours) => leafSignedAt(Date.now() - hours * HOUR_MS)),
  );
  const cases = [
    ["worn", worn, OLD, worn.key],
    ["expired", expired, OLD, expired.key],
    ["in one file", { cert: worn.cert + worn.key, key: worn.cert + worn.key }, OLD, worn.key],
    ["a new CA", fresh, NEW],
    ["another's key", { ...fresh, key: worn.key }, OLD],
    ["no key", { cert: fresh.cert }, OLD],
    ["cut short", { ...fresh, cert: fresh.cert.slice(0, 200) }, OLD],
  ];
  for (const [name, present, ca, keptKey] of cases) {
    const { cert, key } = await currentLeaf(present, WISH, ca);
    const leaf = new X509Certificate(cert);
    assert.ok(isSignedBy(leaf, ca) && !isLeafDue(leaf, WISH, Date.now()), name);
    assert.ok(leaf.publicKey.equals(createPublicKey(key)), name);
    assert.equal([fresh, worn, expired].map(({ key }) => key).find((old) => old.trim() === key.trim()), keptKey, name);
  }
});

Deno.test("a phase waits for every member, and for each proxy node that has an entry", () => {
  const members = [{ id: "a1", name: "m1" }, { id: "a2", name: "" }];
  const entry = (name, memberId, generation) => ({ name, memberId, generation });
  const current = [entry("m1", "a1", 3), entry("m2", "a2", 4)];
  const cases = [
    [current, [], []],
    [[], ["m1 (a1)", "a2"], []],
    [[entry("m1", "a1", 2), current[1]], ["m1 (a1)"], []],
    [[entry("m1", "replaced", 3), current[1]], ["m1 (a1)"], []],
    [[...current, entry("former-name", "a1", 1)], [], []],
    [[...current, entry("p1", undefined, 2), entry("p2", undefined, 3)], [], ["p1"]],
  ];
  for (const [entries, behind, proxies] of cases) {
    assert.deepEqual(nodesBehind(members, entries, 3), { members: behind, proxies }, JSON.stringify(entries));
  }
});

Deno.test("the clients in the way are those that the next phase would lock out", () => {
  const [old, next] = [OLD.cert, NEW.cert].map(fingerprintOf);
  const clients = [
    { name: "untouched", issuer: old, trusts: [old], untilMs: 2000 },
    { name: "trusting", issuer: old, trusts: [old, next], untilMs: 2000 },
    { name: "reissued", issuer: next, trusts: [old, next], untilMs: 2000 },
    { name: "expired", issuer: old, trusts: [old], untilMs: 1000 },
  ];
  const inTheWay = (authority) => clientsInTheWay(authority, next, clients, 1000).map(({ name }) => name);
  assert.deepEqual(inTheWay({ ca: OLD }), []);
  assert.deepEqual(inTheWay({ ca: OLD, next: NEW }), ["untouched"]);
  assert.deepEqual(inTheWay({ ca: NEW, previous: OLD.cert }), ["untouched", "trusting"]);
});

Deno.test("a token is Q1 and 256 random bits", () => {
  const token = newNodeToken();
  assert.ok(isNodeToken(token));
  assert.notEqual(newNodeToken(), token);
  for (
    const text of ["", token.slice(0, -1), `${token}0`, `${token}\n`, `K1${token.slice(2)}`, `Q1${"g".repeat(64)}`]
  ) {
    assert.ok(!isNodeToken(text), text);
  }
});

Deno.test("a token gives the same CA each time, and another token another", async () => {
  const [token, other] = ["0", "1"].map((digit) => `Q1${"0".repeat(63)}${digit}`);
  const [ca, again, foreign] = await Promise.all([token, token, other].map(supervisorsCa));
  assert.deepEqual(again, ca);
  const request = { key: newPrivateKey(), hosts: ["10.0.0.1"], fromMs: 0, untilMs: HOUR_MS };
  const leaf = new X509Certificate(await makeCertificate(request, ca));
  assert.deepEqual([isSignedBy(leaf, again), isSignedBy(leaf, foreign)], [true, false]);

  // Nodes of different releases must agree. The seed is from: openssl kdf -keylen 32 -kdfopt digest:SHA256
  // -kdfopt key:TOKEN -kdfopt "info:quorate supervisors' CA 1" HKDF
  const seed = Buffer.from(ca.key.split("\n")[1], "base64").subarray(-32).toString("hex");
  assert.equal(seed, "0f78a5018b678f6431dcd4feb27cee7988e90353a79a4ec97244a1674a87193f");
  assert.equal(
    createHash("sha256").update(ca.cert).digest("hex"),
    "3928e99314888bfad388f8a6fbdb27dcdc1674575339da38054402938399a459",
  );
});
