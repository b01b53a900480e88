import assert from "node:assert/strict";
import { parseCertificates, parsePrivateKey } from "../../../lib/net/pem.ts";
import { holds, mutationsOf, unlessRefused } from "../../rig/fuzz.ts";
import { createAuthority, readPems } from "../../rig/pki.ts";
import { tempFolder } from "../../rig/temp.ts";

Deno.test("PEM files", async (t) => {
  using folder = tempFolder();
  const authority = await createAuthority(folder.path);
  const { ca, cert, key } = readPems(await authority.issue("leaf", { keyFormat: "traditional" }));

  await t.step("comments, indentation, odd wrapping and other blocks are passed over", () => {
    const forms = [
      (pem: string) => `subject=CN=leaf\n${pem}\n# the end`,
      (pem: string) => pem.replace(/^/gm, "    ").replace(/$/gm, " "),
      (pem: string) => pem.replaceAll("\n", ""),
      (pem: string) => `-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n${pem}`,
    ];
    for (const form of forms) {
      assert.equal(parseCertificates(form(key + cert + ca), "it").pem, cert + ca);
      assert.equal(parsePrivateKey(form(cert + key), "it").pem, key);
    }
  });

  await t.step("a key is read by its content, whatever its label says", async () => {
    const pkcs8 = readPems(await authority.issue("other", { keyType: "ed25519" })).key;
    for (const [pem, wrong] of [[pkcs8, "ED25519 "], [pkcs8, "RSA "], [key, ""], [key, "ECDSA "]]) {
      const { parsed } = parsePrivateKey(pem.replace(/(EC )?PRIVATE/g, `${wrong}PRIVATE`), "it");
      assert.equal(parsed.asymmetricKeyType, pem === key ? "ec" : "ed25519");
    }
  });

  await t.step("each fault is named", () => {
    const cases = [
      [parseCertificates, key, /holds no PEM certificate/],
      [parseCertificates, cert + ca.slice(0, 100), /cut short/],
      [parseCertificates, cert.replace(/\n.{8}/, "\n"), /damaged certificate/],
      [parsePrivateKey, cert, /holds no PEM private key/],
      [parsePrivateKey, key.replace(/\n.{8}/, "\n"), /damaged private key/],
      [parsePrivateKey, key.replaceAll("EC PRIVATE", "ENCRYPTED PRIVATE"), /passphrase/],
      [parsePrivateKey, key.replace("\n", "\nProc-Type: 4,ENCRYPTED\n"), /passphrase/],
    ] as const;
    for (const [parse, text, message] of cases) assert.throws(() => parse(text, "it"), { kind: "usage", message });
  });

  await t.step("fuzz: only usage errors are thrown", async () => {
    await holds(mutationsOf([cert, key, cert + key]), (text) => {
      unlessRefused(() => parseCertificates(text, "it"));
      unlessRefused(() => parsePrivateKey(text, "it"));
    });
  });
});
