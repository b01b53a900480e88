import type { Buffer } from "node:buffer";
import { QuorateError } from "../../../core/errors.ts";
import { plural } from "../../../core/text.ts";
import type { KeyValue } from "../../../etcd/kv.ts";
import { EncryptionReport } from "../../../kv/encryption/report.ts";
import { escapeInto, MAX_ESCAPE_GROWTH } from "../../../kv/escape.ts";
import { plainValue } from "../../../kv/key.ts";
import { Keyspace } from "../../../kv/keyspace.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import type { Context } from "../../context.ts";
import { count, toggle } from "../../flags.ts";
import type { Output } from "../../output.ts";
import { sourceFlags } from "../snapshot/source-flags.ts";
import { streamKeysJson } from "./json-stream.ts";
import { encryptionConfigFlag, entryJson, keyFlags, loadKeyring, nameArgument, printDoubtfulFlag } from "./shared.ts";
import { openKeySource } from "./source.ts";

type Pages = AsyncIterable<{ revision: number; kvs: KeyValue[] }>;

/** What is shown of a key. */
interface Columns {
  name(kv: KeyValue): Buffer;
  value(kv: KeyValue): Buffer | undefined;
}

const CHUNK_BYTES = 128 * 1024;

export default defineCommand({
  summary: "list keys and values, all at one revision",
  description: "Each line has a key, a tab and the value. Bytes that are not printable are written \\xNN.",
  args: [{ name: "PREFIX", help: "what the keys start with (default: anything)", optional: true }],
  flags: {
    ...keyFlags,
    keysOnly: toggle("leave the values out"),
    count: toggle("print only how many keys there are"),
    limit: count("stop after this many keys", 1),
    encryptionConfig: encryptionConfigFlag,
    force: printDoubtfulFlag,
    encryptionReport: toggle("count values by provider and key, and those that --encryption-config cannot open"),
    ...sourceFlags,
  },
  examples: [
    "quorate kv list --key-prefix /registry pods/kube-system/ --keys-only",
    "quorate kv list --key-prefix /registry --encryption-report --encryption-config enc.yaml",
    "quorate kv list /registry/secrets/shop/ --keys-only --from /var/backups/etcd --at 10m",
  ],
  timeoutMs: TIMEOUTS.none,
  async run(context, { args, flags }) {
    const { keysOnly, limit } = flags;
    if (flags.encryptionReport && (flags.count || keysOnly || limit !== undefined)) {
      throw new QuorateError("usage", "--encryption-report reads every value; drop --count, --keys-only and --limit");
    }
    if (flags.count && limit !== undefined) throw new QuorateError("usage", "give --count or --limit, not both");
    const keyspace = new Keyspace(flags.keyPrefix);
    const prefix = keyspace.prefix(nameArgument(args[0] ?? "", flags));
    const keyring = await context.reading(loadKeyring(flags.encryptionConfig, keyspace));
    await using source = await openKeySource(context, flags, prefix);
    if (flags.count) {
      const total = await source.count(prefix);
      return context.out.result(total, String(total.count));
    }
    const pages = source.scan(prefix, { limit, keysOnly, leases: context.out.json });
    if (flags.encryptionReport) return await printReport(context, pages, new EncryptionReport(keyring));
    await (context.out.json ? printJson : printLines)(context.out, asFastAsRead(pages, context), {
      name: (kv) => keyspace.name(kv.key),
      value: (kv) => keysOnly ? undefined : plainValue(kv, keyring, flags.force),
    });
  },
});

async function* asFastAsRead(pages: Pages, { out, signal }: Context): Pages {
  for await (const page of pages) {
    await out.flush(signal);
    yield page;
  }
}

async function printLines(out: Output, pages: Pages, columns: Columns): Promise<void> {
  let chunk = new DataView(new ArrayBuffer(CHUNK_BYTES));
  let at = 0;
  const flush = (): void => {
    out.write(new Uint8Array(chunk.buffer, 0, at));
    at = 0;
  };
  for await (const { kvs } of pages) {
    for (const kv of kvs) {
      const name = columns.name(kv);
      const value = columns.value(kv);
      const most = MAX_ESCAPE_GROWTH * (name.length + (value?.length ?? 0)) + 2;
      if (at + most > chunk.byteLength) flush();
      if (most > chunk.byteLength) chunk = new DataView(new ArrayBuffer(2 * most));
      at = escapeInto(chunk, at, name);
      if (value) {
        chunk.setUint8(at++, 0x09);
        at = escapeInto(chunk, at, value);
      }
      chunk.setUint8(at++, 0x0a);
    }
    flush();
  }
}

async function printJson(out: Output, pages: Pages, columns: Columns): Promise<void> {
  await streamKeysJson(out, async (print) => {
    let count = 0;
    for await (const { revision, kvs } of pages) {
      print(revision, kvs.map((kv) => entryJson(columns.name(kv), columns.value(kv), kv)));
      count += kvs.length;
    }
    return { count };
  });
}

async function printReport({ out, log }: Context, pages: Pages, report: EncryptionReport): Promise<void> {
  let revision = 0;
  let read = 0;
  for await (const page of pages) {
    revision = page.revision;
    for (const { key, value } of page.kvs) report.add(key, value);
    out.show(`read ${plural(read += page.kvs.length, "value")}`);
  }
  const summary = report.summary();
  const rows = summary.providers.map((group) => [
    group.provider,
    group.keyName ?? "-",
    group.count,
    group.unreadable ?? "-",
    group.example ? `${group.example.key}: ${group.example.problem}` : "",
  ]);
  out.result({ revision, ...summary }, out.table(["PROVIDER", "KEY", "VALUES", "UNREADABLE", "FOR EXAMPLE"], rows));
  if (summary.count === 0) log.warn("there are no keys under that prefix");
  if (summary.unreadable) log.warn(`the file cannot open ${summary.unreadable} of ${plural(summary.count, "value")}`);
}
