// The client certificates that managed nodes have issued, as etcd lists them.
import { createHash } from "node:crypto";
import { orUndefined } from "../core/errors.ts";
import { type Field, field, RecordFormat } from "../core/record.ts";
import { isRenewalOverdue } from "../core/renewal.ts";
import { commandLine } from "../core/steps.ts";
import { parseDurationMs } from "../core/units.ts";
import type { EtcdClient } from "../etcd/client.ts";
import { readEntries } from "../etcd/entries.ts";
import { type Reading, reading } from "./gauges.ts";

export const CLIENTS_PREFIX = "/quorate/v1/clients/";
const DAY_MS = 86_400_000;

/** A certificate with a random serial number, which nobody has recorded, and which so cannot be revoked. */
export interface Stray {
  issuer: string;
  untilMs: number;
}

/** One folder of a client's files. CAs go by their SHA-256. */
export interface IssuedClient {
  name: string;
  node: string;
  folder: string;
  untilMs: number;
  /** Of the files that the client is known to have loaded. */
  issuer: string;
  trusts: string[];
  loadedUntilMs?: number;
  /** Those of `cert issue` that the next run needs too. */
  flags: string[];
  /** How often the name had been removed. Absent for a release whose certificates are all strays. */
  incarnation?: number;
  stray?: Stray;
  /** Absent if no list has it. With "loaded", the client takes new files up by itself; with "absent", its folder is gone. */
  renewal?: "written" | "loaded" | "absent";
  /** Why its last renewal has failed. */
  problem?: string;
}

const { text, count, optional, listOf } = field;
export const strayField = field.object<Stray>({ issuer: text, untilMs: count });

export const CLIENT_FORMAT = new RecordFormat<IssuedClient>({
  subject: "a client's entry",
  version: 1,
  fields: {
    name: text,
    node: text,
    folder: text,
    untilMs: count,
    issuer: text,
    trusts: listOf(text),
    flags: field.orElse(listOf(text), []),
    loadedUntilMs: optional(count),
    incarnation: optional(count),
    stray: optional(strayField),
    renewal: optional(text) as Field<IssuedClient["renewal"]>,
    problem: optional(text),
  },
});

export function clientEntryKey({ node, folder }: Pick<IssuedClient, "node" | "folder">): string {
  return `${CLIENTS_PREFIX}${node}/${createHash("sha256").update(folder).digest("hex").slice(0, 16)}`;
}

export function readIssuedClients(client: EtcdClient, signal: AbortSignal): Promise<IssuedClient[]> {
  return readEntries(client, CLIENTS_PREFIX, CLIENT_FORMAT, signal);
}

function lifetimeOf({ flags }: IssuedClient): string | undefined {
  const lifetime = flags[flags.indexOf("--lifetime") + 1];
  return orUndefined(() => parseDurationMs(lifetime)) === undefined ? undefined : lifetime;
}

export function hasNoCn({ flags }: IssuedClient): boolean {
  return flags.includes("--no-cn");
}

/** Root is to paste it, and others can write the entry. So it has no flag but those that we know. */
export function issueCommand(client: IssuedClient): string {
  const lifetime = lifetimeOf(client);
  const flags = [...hasNoCn(client) ? ["--no-cn"] : [], ...lifetime ? ["--lifetime", lifetime] : []];
  return commandLine("quorate", "cert", "issue", client.name.replace(/^-+/, ""), "--out", client.folder, ...flags);
}

export function isOverdue(client: IssuedClient, nowMs: number): boolean {
  const lifetime = lifetimeOf(client);
  return isRenewalOverdue(lifetime ? parseDurationMs(lifetime) : 365 * DAY_MS, client.untilMs - nowMs);
}

export function clientReadings(clients: IssuedClient[], nowMs: number): Reading[] {
  return clients.flatMap((each) => {
    const labels = { client: each.name, node: each.node, folder: each.folder };
    const failing = each.problem !== undefined || isOverdue(each, nowMs);
    return [
      ...reading(
        "quorate_client_expiry_timestamp_seconds",
        "When an issued certificate expires.",
        each.untilMs / 1000,
        labels,
      ),
      ...reading("quorate_client_renewal_failing", "1 if its renewal has failed, or is overdue.", +failing, labels),
    ];
  });
}
