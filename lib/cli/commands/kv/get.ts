import { QuorateError } from "../../../core/errors.ts";
import { describeEnvelope, envelopeOf, isEncrypted } from "../../../kv/encryption/envelope.ts";
import { escapeBytes, quoteKey } from "../../../kv/escape.ts";
import { plainValue, readKey } from "../../../kv/key.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { encryptionConfigFlag, entryJson, keyArgument, keyFlags, loadKeyring } from "./shared.ts";

export default defineCommand({
  summary: "print a key's value",
  description: "It prints the bytes and nothing more. On a terminal, those that are not text are escaped.",
  args: [{ name: "KEY", help: "the key" }],
  flags: { ...keyFlags, encryptionConfig: encryptionConfigFlag },
  examples: ["quorate kv get --key-prefix /registry secrets/default/db --encryption-config enc.yaml > db.bin"],
  timeoutMs: TIMEOUTS.look,
  async run(context, { args, flags }) {
    const { out, log } = context;
    const { keyspace, key } = keyArgument(args[0], flags);
    const keyring = await context.reading(loadKeyring(flags.encryptionConfig, keyspace));
    const { revision, kv } = await readKey(await context.clusterToRead(), key);
    if (!kv) throw new QuorateError("not-found", `there is no key ${quoteKey(key)}; see "quorate kv list --keys-only"`);
    const envelope = envelopeOf(kv.value);
    if (!keyring && isEncrypted(kv.value)) {
      log.warn(`the value is encrypted with ${describeEnvelope(envelope)}; --encryption-config opens it`);
    }
    const value = plainValue(kv, keyring, log);
    if (out.json) return out.result({ ...entryJson(keyspace.name(key), value, kv), ...envelope, revision }, []);
    out.write(out.isTerminal ? forTerminal(value) : value);
  },
});

/** Line feeds stay, so that a text reads as one. */
function forTerminal(value: Uint8Array): string {
  const text = escapeBytes(value).replace(/\\(\\|x0a)/g, (escape) => escape === "\\x0a" ? "\n" : escape);
  return text.endsWith("\n") ? text : `${text}\n`;
}
