// One writer for a location. It only saves work: segments that overlap do no harm.
import { createHash } from "node:crypto";
import { join } from "node:path";
import { isKind } from "../../core/errors.ts";
import { field, RecordFormat } from "../../core/record.ts";
import { printable } from "../../core/text.ts";
import type { EtcdClient } from "../../etcd/client.ts";
import { lastChangedAt, range, txn } from "../../etcd/kv.ts";
import { Lease } from "../../etcd/lease.ts";
import type { Reporting } from "../../sys/log.ts";
import { sleep } from "../../sys/time.ts";
import type { Store } from "../store/store.ts";
import { cannotWrite } from "../store/writable.ts";
import { lastWrittenMs, listChains } from "./chain.ts";

const WRITERS_PREFIX = "/quorate/v1/journal/";
const WRITER_LEASE_SECONDS = 5;
const POLL_MS = 500;
const STALE_MS = 120_000;

const WRITER_FORMAT = new RecordFormat<Writer>({
  subject: "the journal's writer",
  version: 1,
  fields: { node: field.text, token: field.text },
});

export interface Writer {
  node: string;
  /** The same for as long as the process runs. */
  token: string;
}

/** The same path is another folder on another node, unless it is shared. So a folder is known by a file in it. */
async function writerKey({ s3, location }: Store): Promise<string> {
  const path = join(location, ".id");
  const readId = (): Promise<string> =>
    Deno.writeTextFile(path, `${crypto.randomUUID()}\n`, { createNew: true, mode: 0o600 })
      .catch((error) => error instanceof Deno.errors.AlreadyExists || Promise.reject(error))
      .then(() => Deno.readTextFile(path)).catch((error) => Promise.reject(cannotWrite(location, error)));
  const identity = s3 ? `${s3.endpoint} ${location}` : await readId();
  return WRITERS_PREFIX + createHash("sha256").update(identity).digest("hex").slice(0, 16);
}

/** Returns when it is our turn: with its lease, or with none where no turn can be had and we write all the same. */
export async function awaitWritersTurn(
  client: EtcdClient,
  journal: Store,
  us: Writer,
  { signal, log, onStandBy }: Reporting & { onStandBy(): void },
): Promise<Lease | undefined> {
  const call = { signal, requireLeader: true };
  const lease = new Lease(WRITER_LEASE_SECONDS, (work) => work(client));
  for (let lookedAt = performance.now();; await sleep(POLL_MS, signal)) {
    const key = await writerKey(journal);
    const [held] = (await range(client, { key }, call)).kvs;
    const holder = held && WRITER_FORMAT.tryDecode(held.value);
    try {
      if (!held || holder?.token === us.token) {
        const put = { key, value: WRITER_FORMAT.encode(us), lease: await lease.grant(client, signal) };
        if (
          (await txn(client, { when: [lastChangedAt(key, held?.modRevision ?? 0)], then: [{ put }] }, call)).succeeded
        ) return lease;
        continue;
      }
    } catch (error) {
      // Under NOSPACE, keys are still deleted.
      if (isKind(error, "read-only")) return undefined;
      throw error;
    }
    onStandBy();
    const who = holder?.node === us.node ? "an earlier process of this node" : holder?.node ?? "another node";
    log.info(`${printable(who)} writes this journal, and this node stands by`);
    if (performance.now() - lookedAt < STALE_MS) continue;
    lookedAt = performance.now();
    // The folder may be a copy of the writer's, or the writer's way to it may hang.
    const recent = (await listChains(journal)).some((chain) => Math.abs(Date.now() - lastWrittenMs(chain)) < STALE_MS);
    if (!recent) {
      return void log.warn("no segment of that node's appears in this location, so this node writes the journal too");
    }
  }
}
