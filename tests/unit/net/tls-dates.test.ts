import assert from "node:assert/strict";
import { explainTls } from "../../../lib/net/tls-socket.ts";
import { createAuthority, readPems } from "../../rig/pki.ts";
import { tempFolder } from "../../rig/temp.ts";

Deno.test("an alert about dates is laid at the certificate that has the wrong ones", async () => {
  using folder = tempFolder();
  const ahead = { notBefore: new Date(Date.now() + 86_400_000) };
  const rows = [
    [{}, { days: -1 }, /^our client certificate expired at/],
    [{}, ahead, /^our client certificate is not valid until/],
    [{ days: -1 }, {}, /^the CA of our client certificate expired at/],
    [ahead, {}, /^the CA of our client certificate is not valid until/],
    [{}, {}, /^by its clock/],
  ];
  for (const [index, [ca, leaf, reason]] of rows.entries()) {
    const files = await (await createAuthority(folder.file(`${index}`), "ca", ca)).issue("client", leaf);
    assert.match(explainTls(new Error("received fatal alert: CertificateExpired"), readPems(files)).reason, reason);
  }
});
