import { blaming, QuorateError } from "../../../core/errors.ts";
import { describeEnvelope, envelopeOf, isEncrypted } from "../../../kv/encryption/envelope.ts";
import { escapeBytes, quoteKey } from "../../../kv/escape.ts";
import { plainValue } from "../../../kv/key.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { toggle } from "../../flags.ts";
import { sourceFlags } from "../snapshot/source-flags.ts";
import { encryptionConfigFlag, entryJson, keyArgument, keyFlags, loadKeyring, printDoubtfulFlag } from "./shared.ts";
import { openKeySource, readsBackup } from "./source.ts";

export default defineCommand({
  summary: "print a key's value",
  description: "It prints the bytes and nothing more. On a terminal, those that are not text are escaped.",
  args: [{ name: "KEY", help: "the key" }],
  flags: {
    ...keyFlags,
    encryptionConfig: encryptionConfigFlag,
    force: printDoubtfulFlag,
    decode: toggle(
      "print a Kubernetes object as YAML: all of a Secret, ConfigMap or custom resource, else its metadata",
    ),
    ...sourceFlags,
  },
  examples: [
    "quorate kv get --key-prefix /registry secrets/default/db --encryption-config enc.yaml > db.bin",
    "quorate kv get /registry/configmaps/shop/settings --decode --snapshot etcd.db",
  ],
  timeoutMs: (flags) => readsBackup(flags) ? TIMEOUTS.none : TIMEOUTS.look,
  async run(context, { args, flags }) {
    const { out, log } = context;
    const { keyspace, key } = keyArgument(args[0], flags);
    const keyring = await context.reading(loadKeyring(flags.encryptionConfig, keyspace));
    await using source = await openKeySource(context, flags, key);
    const { revision, kv } = await source.get(key);
    if (!kv) {
      const message = readsBackup(flags) || flags.revision !== undefined
        ? `there was no key ${quoteKey(key)} at revision ${revision}; see "quorate kv history"`
        : `there is no key ${quoteKey(key)}; see "quorate kv list --keys-only"`;
      throw new QuorateError("not-found", message);
    }
    const envelope = envelopeOf(kv.value);
    if (!keyring && isEncrypted(kv.value)) {
      const message = `the value is encrypted with ${describeEnvelope(envelope)}; --encryption-config opens it`;
      if (flags.decode) throw new QuorateError("failed", message, { details: { ...envelope } });
      log.warn(message);
    }
    const value = plainValue(kv, keyring, flags.force);
    const entry = (): object => ({ ...entryJson(keyspace.name(key), value, kv), ...envelope, revision });
    if (flags.decode) {
      const { decodeObject } = await import("../../../kv/decode/object.ts");
      const { objectYaml } = await import("../../../kv/decode/yaml.ts");
      const decoded = blaming(`cannot decode ${quoteKey(key)}`, () => decodeObject(value));
      if (decoded.leftOut.length > 0) {
        log.warn(`this is not the whole object, so Kubernetes will refuse it; left out: ${decoded.leftOut.join("; ")}`);
      }
      return out.json ? out.result({ ...entry(), ...decoded }, []) : out.write(objectYaml(decoded));
    }
    if (out.json) return out.result(entry(), []);
    out.write(out.isTerminal ? forTerminal(value) : value);
  },
});

/** Line feeds stay, so that a text reads as one. */
function forTerminal(value: Uint8Array): string {
  const text = escapeBytes(value).replace(/\\(\\|x0a)/g, (escape) => escape === "\\x0a" ? "\n" : escape);
  return text.endsWith("\n") ? text : `${text}\n`;
}
