import assert from "node:assert/strict";
import { X509Certificate } from "node:crypto";
import * as fc from "fast-check";
import { permissionsFixFor } from "../../../lib/core/etcd-version.ts";
import { newNodeToken, tokenIdOf } from "../../../lib/discovery/sources/node-token.ts";
import { isOverdue, issueCommand } from "../../../lib/inspect/issued-clients.ts";
import { unseal } from "../../../lib/k3s/format.ts";
import { makeRevocationList, serialsInList } from "../../../lib/net/x509.ts";
import { newAuthority, openAuthority, sealAuthority, trustBundle } from "../../../lib/node/pki/authority.ts";
import { currentLeaf } from "../../../lib/node/pki/leaves.ts";
import { readSigningCa } from "../../../lib/node/pki/signing-ca.ts";
import {
  incarnationOf,
  MAX_REMOVALS,
  revokedSerials,
  serialOf,
  withoutClient,
} from "../../../lib/node/rules/clients.ts";
import {
  grantsFor,
  lockedOut,
  parseClientPrefix,
  planClearing,
  planTenant,
  tenantOfRole,
  tenantRole,
} from "../../../lib/node/rules/tenants.ts";
import { tool } from "../../../scripts/tools/tool.ts";
import { createCompany, KEYS } from "../../rig/company.ts";
import { mustRun } from "../../rig/process.ts";
import { tempFolder } from "../../rig/temp.ts";

const BASE = await newAuthority("a1", { opened: true });

Deno.test("after any removals, every earlier certificate of a name is revoked, and no present one", () => {
  const names = ["a", "b", "1 a", "a/2"];
  fc.assert(
    fc.property(fc.array(fc.constantFrom(...names), { maxLength: 20 }), (removals) => {
      let authority = BASE;
      const given = removals.map((name) => {
        const serial = serialOf(name, incarnationOf(authority, name));
        authority = withoutClient(authority, name, []);
        return serial;
      });
      assert.deepEqual(revokedSerials(authority).toSorted(), given.toSorted());
      for (const name of names) assert.ok(!given.includes(serialOf(name, incarnationOf(authority, name))));
    }),
    { seed: 1 },
  );
});

Deno.test("the longest list of removals can be sealed, opened and written, and one more is refused", async () => {
  let authority = BASE;
  for (let count = 0; count < MAX_REMOVALS; count++) {
    authority = withoutClient(authority, `${count}`.padEnd(64, "x"), []);
  }
  const token = newNodeToken();
  const serials = revokedSerials(openAuthority(sealAuthority(authority, token), token, "here"));
  assert.equal(serials.length, MAX_REMOVALS);
  assert.ok(String(serialsInList(await makeRevocationList(serials, BASE.ca))) === String(serials));
  assert.throws(() => withoutClient(authority, "more", []), /can remove 1000/);
});

Deno.test("an authority keeps version 1 until it holds something that an older release would overlook", () => {
  const token = newNodeToken();
  const versionOf = (more) =>
    JSON.parse(unseal(token, JSON.parse(sealAuthority({ ...BASE, ...more }, token)).sealed)).version;
  const cases = [{}, { removed: [] }, { jwtKey: "key" }, { tenants: [] }, { retiredTokens: [] }, {
    ca: { ...BASE.ca, chain: "" },
  }];
  assert.deepEqual(cases.map(versionOf), [1, 2, 2, 2, 2, 2]);
});

Deno.test("the holder of the old token cannot say that it is retired", () => {
  const [old, next] = [newNodeToken(), newNodeToken()];
  const retired = { ...BASE, retiredTokens: [tokenIdOf(old)] };
  assert.equal(openAuthority(sealAuthority(retired, next), old, "etcd", next).clusterId, "a1");
  assert.throws(() => openAuthority(sealAuthority(retired, old), old, "etcd", next), /does not open/);
  assert.throws(() => openAuthority(sealAuthority(retired, next), old, "etcd"), /later token/);
});

Deno.test("a prefix ends in a slash, and never covers ours", () => {
  assert.deepEqual(["/pg1", "/a/b/", "cilium", "/quorate2"].map(parseClientPrefix), [
    "/pg1/",
    "/a/b/",
    "cilium/",
    "/quorate2/",
  ]);
  for (const text of ["", "/", "/quorate", "/quorate/v1/authority", "/a\nb", "x".repeat(257)]) {
    assert.throws(() => parseClientPrefix(text), { kind: "usage" }, text);
  }
});

Deno.test("each kind of client gets its own rights", () => {
  const rights = (wish) =>
    grantsFor({ name: "pg1", prefixes: [], readOnly: false, ...wish })
      .map(({ key, prefix, writes }) => `${writes ? "rw" : "r"} ${key}${prefix ? "*" : ""}`);
  assert.deepEqual(rights({}), ["rw /pg1/*"]);
  assert.deepEqual(rights({ prefixes: ["/a/", "/a/"], readOnly: true }), ["r /a/*"]);
  assert.deepEqual(rights({ kind: "patroni" }), ["rw /service/pg1/*"]);
  assert.deepEqual(rights({ kind: "kubernetes" }), ["rw /registry/*", "r compact_rev_key"]);
  for (
    const wish of [{ name: "quorate" }, { kind: "patroni", readOnly: true }, { kind: "patroni", prefixes: ["a/"] }, {
      kind: "proxy",
      prefixes: ["/a/"],
    }]
  ) {
    assert.throws(() => rights(wish), { kind: "usage" });
  }
});

Deno.test("a tenant's plan converges from a stop after any of its changes", () => {
  const grant = (key, writes) => ({ key, prefix: true, writes });
  const wish = { user: "u", role: "r", password: "new", grants: [grant("/a/", true), grant("/b/", false)] };
  const apply = (state, change) => ({
    ...state,
    ...{
      "add-role": { grants: [] },
      "grant": { grants: [...state.grants?.filter(({ key }) => key !== change.grant?.key) ?? [], change.grant] },
      "revoke": { grants: state.grants?.filter(({ key }) => key !== change.grant?.key) },
      "delete-user": { roles: undefined },
      "add-user": { roles: [], password: change.password },
      "give-role": { roles: [...state.roles ?? [], change.role] },
    }[change.do],
  });
  for (
    const start of [{}, { roles: ["root"], password: "old" }, { grants: [grant("/b/", true), grant("/c/", true)] }]
  ) {
    const changes = planTenant(wish, start);
    for (let done = 0; done <= changes.length; done++) {
      const stopped = changes.slice(0, done).reduce(apply, start);
      const end = planTenant(wish, stopped).reduce(apply, stopped);
      assert.deepEqual([planTenant(wish, end), end.roles, end.password, end.grants.length], [[], ["r"], "new", 2]);
    }
  }
});

Deno.test("only the users of an earlier incarnation are cleared away", () => {
  const authority = withoutClient(withoutClient(BASE, "app", []), "root", []);
  assert.deepEqual(tenantOfRole(tenantRole("app", 1)), { name: "app", incarnation: 1 });
  const [old, now] = [tenantRole("app", 0), tenantRole("app", 1)];
  const cases = [
    [[old], [], ["delete-user", "delete-role"]],
    [[now], [{ name: "app" }], []],
    [["by-hand"], [{ name: "app" }], ["delete-user"]],
    [["by-hand"], [{ name: "app" }, { name: "app", incarnation: 1 }], []],
    [["by-hand"], [], []],
  ];
  for (const [roles, entries, expected] of cases) {
    const rolesOfUser = new Map([["app", roles], ["root", ["root"]]]);
    const changes = planClearing(authority, { roles, rolesOfUser, entries: [...entries, { name: "root" }] });
    assert.deepEqual(changes.map((change) => change.do), expected, JSON.stringify([roles, entries]));
  }
});

Deno.test("authentication would lock out the live clients that have no user", () => {
  const entries = [["known", 2], ["unknown", 2], ["expired", 1], ["root", 2]].map(([name, untilMs]) => ({
    name,
    untilMs,
    flags: [],
  }));
  assert.deepEqual(lockedOut(entries, ["known"], 1).map(({ name }) => name), ["unknown"]);
});

Deno.test("each series has its first release whose permissions hold", () => {
  const versions = ["3.4.45", "3.5.32", "3.5.33", "3.6.13", "3.6.14", "3.7.0", "3.7.1", "3.8.0"];
  assert.deepEqual(versions.map(permissionsFixFor), [
    "3.5.33",
    "3.5.33",
    undefined,
    "3.6.14",
    undefined,
    "3.7.1",
    undefined,
    undefined,
  ]);
});

Deno.test("an entry in etcd cannot put a command into the line that root is to paste", () => {
  const entry = {
    name: "--on-renew=id",
    folder: "/a b;id",
    flags: ["--on-renew", "id", "--no-cn", "--lifetime", "$(id)"],
  };
  assert.equal(issueCommand(entry), "quorate cert issue on-renew=id --out '/a b;id' --no-cn");
  const overdue = (leftMs) => isOverdue({ untilMs: leftMs, flags: ["--lifetime", "1000s"] }, 0);
  assert.deepEqual([330_000, 240_000].map(overdue), [false, true]);
});

Deno.test("a company's CA signs certificates that openssl accepts, or is refused by name", async () => {
  using folder = tempFolder();
  const company = await createCompany(folder.file("company"));
  const read = ({ cert, key }) => readSigningCa({ signingCert: cert, signingKey: key });
  const verify = async (ca, signer) => {
    const leaf = await currentLeaf({}, { commonName: "app", lifetimeMs: 60_000 }, signer);
    await mustRun(await tool("openssl"), [
      "verify",
      "-x509_strict",
      "-CAfile",
      folder.write("ca.crt", ca),
      folder.write("leaf.crt", leaf.cert),
    ]);
  };
  for (const key of [KEYS.rsa, KEYS.p256, KEYS.p384]) {
    const files = await company.intermediate("good", { key });
    const signer = await read(files);
    await verify(signer.cert + signer.chain, signer);
    assert.equal(await trustBundle({ ...BASE, ca: signer }), signer.cert);
    // As Windows saves it, and with the root first.
    const saved = folder.write("saved.crt", `\ufeff${signer.chain}\n${signer.cert}`.replaceAll("\n", "\r\n"));
    assert.deepEqual(await read({ ...files, cert: saved }), signer);
  }
  const ca = "basicConstraints=critical,CA:TRUE";
  const refusals = [
    [{ extensions: "basicConstraints=CA:FALSE" }, /CN=bad" cannot sign, since it is no CA/],
    [{ extensions: `${ca}\nkeyUsage=digitalSignature` }, /lacks keyCertSign/],
    [{ extensions: `${ca}\nextendedKeyUsage=serverAuth` }, /lacks serverAuth or clientAuth/],
    [{ extensions: `${ca}\nnameConstraints=permitted;DNS:example.com` }, /name constraints/],
    [{ days: 20 }, /CN=bad" expires at .* in under 30 days/],
    [{ key: KEYS.weakRsa }, /2048 bits/],
  ];
  for (const [options, message] of refusals) {
    await assert.rejects(read(await company.intermediate("bad", { key: KEYS.p256, ...options })), message);
  }
  const good = await company.intermediate("alone");
  const alone = folder.write("alone.crt", new X509Certificate(Deno.readTextFileSync(good.cert)).toString());
  await assert.rejects(read({ ...good, cert: alone }), /lacks its issuer/);
  await assert.rejects(read({ ...good, key: folder.file("company/good.key") }), /does not belong/);
});
