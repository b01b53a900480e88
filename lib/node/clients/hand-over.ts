// Tells a client of its new files, and tells the cluster how far that has come.
import { DeadlinePassed, messageOf, QuorateError } from "../../core/errors.ts";
import { formatDuration } from "../../core/units.ts";
import { txn } from "../../etcd/kv.ts";
import { CLIENT_FORMAT, clientEntryKey, type IssuedClient } from "../../inspect/issued-clients.ts";
import { runOperatorCommand } from "../../sys/child.ts";
import type { Reporting } from "../../sys/log.ts";
import { scope } from "../../sys/time.ts";
import { isLiveStray, isRemoved, strayOf } from "../rules/clients.ts";
import type { Issued } from "./certificate.ts";
import type { Issuer } from "./issuer.ts";
import type { RenewedClient } from "./renewal-list.ts";

const HOOK_MS = 300_000;
const MAX_PROBLEM_LENGTH = 300;

/** The command may hold a secret, so no error shows it. */
export async function runHook(
  { hook, name, folder }: RenewedClient,
  { env, signal, log }: Pick<Reporting, "signal" | "log"> & { env: Record<string, string> },
): Promise<void> {
  log.info(`running the hook of ${name}, whose files have changed`);
  using limit = scope(signal, HOOK_MS, () => new DeadlinePassed(`took over ${formatDuration(HOOK_MS)}`));
  const variables = { ...env.PATH && { PATH: env.PATH }, QUORATE_CLIENT: name, QUORATE_CLIENT_DIR: folder };
  await runOperatorCommand(["/bin/sh", "-c", hook!], variables, limit.signal).catch((error) => {
    signal.throwIfAborted();
    const how = messageOf(error).replace(/^the command \S+ /, "");
    throw new QuorateError("command", `the hook of ${name} ${how}`, { details: error.details });
  });
}

export function listedEntry(
  { listing }: Issuer,
  client: Pick<RenewedClient, "node" | "folder">,
): IssuedClient | undefined {
  return listing?.entries.find(({ node, folder }) => node === client.node && folder === client.folder);
}

/** `client.node` is the name that it was last listed under. `renewed`: this machine's list has it. */
export function entryOf(issuer: Issuer, client: RenewedClient, issued: Issued, renewed: boolean): IssuedClient {
  const { name, folder, incarnation, noCn, lifetimeMs, hook, rereads, loaded = issued.state } = client;
  const listed = listedEntry(issuer, client);
  const earlier = listed?.name === name && !isRemoved(issuer.authority, listed) ? strayOf(listed) : undefined;
  const [stray] = [issued.stray, earlier].filter((each) => each !== undefined)
    .filter((each) => isLiveStray(each, issued.state.trusts, Date.now())).sort((a, b) => b.untilMs - a.untilMs);
  return {
    name,
    node: issuer.node,
    folder,
    untilMs: issued.state.untilMs,
    loadedUntilMs: loaded.untilMs,
    issuer: loaded.issuer,
    trusts: loaded.trusts,
    flags: [...noCn ? ["--no-cn"] : [], "--lifetime", formatDuration(lifetimeMs)],
    incarnation,
    stray,
    renewal: !renewed ? undefined : hook !== undefined || rereads ? "loaded" : "written",
  };
}

/** It writes only what differs. `formerNode` is the name that the node had when it last did so. */
export async function publishClient(issuer: Issuer, entry: IssuedClient, formerNode: string): Promise<void> {
  const { listing } = issuer;
  const encode = (each: IssuedClient): string => CLIENT_FORMAT.encode(CLIENT_FORMAT.decode(CLIENT_FORMAT.encode(each)));
  const [listed, value] = [
    listedEntry(issuer, entry),
    encode({ ...entry, problem: entry.problem?.slice(0, MAX_PROBLEM_LENGTH) }),
  ];
  if (!listing || (listed && encode(listed) === value)) return;
  const then = [
    { put: { key: clientEntryKey(entry), value } },
    ...formerNode === entry.node ? [] : [{ delete: { key: clientEntryKey({ ...entry, node: formerNode }) } }],
  ];
  await listing.cluster.call((client) => txn(client, { then }, listing.cluster.longCall));
  listing.entries = [...listing.entries.filter((each) => each !== listed), CLIENT_FORMAT.decode(value)];
}
