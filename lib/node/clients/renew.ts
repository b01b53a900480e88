// Renews what is on this machine's list, with no operator.
import { messageOf, QuorateError } from "../../core/errors.ts";
import type { Reporting } from "../../sys/log.ts";
import { readNodeToken, readOwnAuthority } from "../pki/access.ts";
import { isRemoved } from "../rules/clients.ts";
import type { NodeStore } from "../state/store.ts";
import { currentFiles } from "./certificate.ts";
import { ClientFolder } from "./client-folder.ts";
import { entryOf, listedEntry, publishClient, runHook } from "./hand-over.ts";
import { type Issuer, openIssuer } from "./issuer.ts";
import { readRenewalList, RenewalList, type RenewedClient } from "./renewal-list.ts";

export interface Renewal {
  name: string;
  folder: string;
  /** "absent": its folder is not there, which may be a disk that is not mounted. */
  outcome: "current" | "renewed" | "removed" | "absent" | "failed";
  untilMs?: number;
  error?: unknown;
}

export interface RenewOptions extends Reporting {
  env: Record<string, string>;
  dryRun: boolean;
}

/** One client's failure does not keep the others from their turn. */
export async function renewClients(store: NodeStore, options: RenewOptions): Promise<Renewal[]> {
  if ((await readRenewalList(store)).length === 0) return [];
  // Root would read the paths of those files from settings that the service's user can write.
  if ((await readOwnAuthority(store, await readNodeToken(store)))?.given) {
    throw new QuorateError(
      "refused",
      'nothing is renewed until "quorate cert rotate-ca" has finished the move to the nodes\' own CA',
    );
  }
  using list = await RenewalList.open(store, options);
  using issuer = await openIssuer(store, options);
  if (issuer.silence) {
    const why = `nothing is renewed until a quorum shows who has been removed: ${messageOf(issuer.silence)}`;
    throw new QuorateError("unavailable", why);
  }
  const renewals: Renewal[] = [];
  for (const client of list.clients) {
    const { name, folder } = client;
    const result = await renewOne(issuer, list, client, options).catch(async (error) => {
      options.signal.throwIfAborted();
      const listed = options.dryRun ? undefined : listedEntry(issuer, { node: issuer.node, folder });
      if (listed) await publishClient(issuer, { ...listed, problem: messageOf(error) }, issuer.node).catch(() => {});
      return { outcome: "failed" as const, error };
    });
    renewals.push({ name, folder, ...result });
  }
  return renewals;
}

async function renewOne(
  issuer: Issuer,
  list: RenewalList,
  client: RenewedClient,
  { dryRun, env, signal, log }: RenewOptions,
): Promise<Pick<Renewal, "outcome" | "untilMs">> {
  if (isRemoved(issuer.authority, client)) {
    if (!dryRun) await list.drop(client);
    return { outcome: "removed" };
  }
  using folder = await ClientFolder.open(client.folder);
  if (!folder) {
    const listed = dryRun ? undefined : listedEntry(issuer, client);
    if (listed) await publishClient(issuer, { ...listed, renewal: "absent" }, client.node);
    return { outcome: "absent" };
  }
  folder.requireRealPath(client.realFolder);
  const issued = await currentFiles(issuer, client, await folder.read(), true);
  const written = await folder.write(issued.files, client.owner, dryRun);
  const needsHook = client.hook !== undefined && client.loaded?.digest !== issued.state.digest;
  const result = {
    outcome: written || needsHook ? "renewed" as const : "current" as const,
    untilMs: issued.state.untilMs,
  };
  if (dryRun) return result;
  if (written) log.info(`wrote new files for ${client.name}`);
  if (needsHook) await runHook(client, { env, signal, log });
  const now = needsHook || client.rereads || !client.loaded ? { ...client, loaded: issued.state } : client;
  await list.put(now);
  await publishClient(issuer, entryOf(issuer, now, issued, true), client.node);
  await list.put({ ...now, node: issuer.node });
  return result;
}
