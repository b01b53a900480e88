// `client remove`.
import { NotYet } from "../../../cluster/cluster.ts";
import { type ListedView, membersUp } from "../../../cluster/view.ts";
import type { Operation } from "../../../coordination/operation.ts";
import { QuorateError } from "../../../core/errors.ts";
import { memberLabel } from "../../../core/member.ts";
import { formatTime } from "../../../core/units.ts";
import { ALWAYS_VALID } from "../../../discovery/sources/node-token.ts";
import { EtcdClient } from "../../../etcd/client.ts";
import { EtcdError } from "../../../etcd/errors.ts";
import { getStatus } from "../../../etcd/status.ts";
import { readIssuedClients } from "../../../inspect/issued-clients.ts";
import { TlsFiles } from "../../../net/tls-files.ts";
import type { Reporting } from "../../../sys/log.ts";
import { clearRemovedClients } from "../../clients/users.ts";
import { readNodeTokens } from "../../pki/access.ts";
import { fingerprintOf } from "../../pki/authority.ts";
import { holdAuthority, requireUpgradedNodes } from "../../pki/held-authority.ts";
import { currentLeaf } from "../../pki/leaves.ts";
import { type Authority, trustedCas } from "../../rules/authority.ts";
import { incarnationOf, isLiveStray, isRemoved, serialOf, strayOf, withoutClient } from "../../rules/clients.ts";
import type { NodeStore } from "../../state/store.ts";
import { awaitRestarts, refuseGivenFiles, requireOutageAccepted, startOnNode } from "./shared.ts";

const PROBE_LEAF_MS = 60_000;

export interface RemoveOptions extends Reporting {
  allowOutage: boolean;
  /** Revoke the name although the cluster lists no such client. */
  force: boolean;
  dryRun: boolean;
}

/** Once the removal is stored, the nodes finish it by themselves. Says whether this run has begun it. */
export async function removeClient(store: NodeStore, name: string, options: RemoveOptions): Promise<boolean> {
  using started = await startOnNode(store, "way to revoke a certificate", options);
  const { operation, operation: { cluster, signal, once, dryRun } } = started;
  const tokens = await readNodeTokens(store);
  /** The incarnation that is to go. */
  let target: number | undefined;
  let changed = false;
  const authority = await operation.repeat<Authority>(async (view) => {
    const held = await holdAuthority(operation, view, tokens);
    const { authority, entries, store } = held;
    refuseGivenFiles(authority);
    const incarnation = incarnationOf(authority, name);
    const own = (await readIssuedClients(cluster.anyClient(), signal))
      .filter((each) => each.name === name && !isRemoved(authority, each));
    const listed = own.length > 0 || authority.tenants?.some((each) => each.name === name);
    target ??= listed || (options.force && incarnation === 0) ? incarnation : incarnation - 1;
    if (target < 0) {
      const remedy = 'see "quorate client list"; --force revokes the certificates of that name all the same';
      throw new QuorateError("not-found", `this cluster lists no client ${name}; ${remedy}`);
    }
    if (target === incarnation) {
      requireUpgradedNodes(operation, view, entries);
      requireOutageAccepted(view, options.allowOutage);
      // Of one that nobody has listed, any release may have issued a certificate, for any time.
      const unknown = { issuer: fingerprintOf((authority.next ?? authority.ca).cert), untilMs: ALWAYS_VALID.untilMs };
      const strays = listed ? own.flatMap((entry) => strayOf(entry) ?? []) : [unknown];
      const without = { ...withoutClient(authority, name, strays), outageAccepted: options.allowOutage };
      changed = true;
      if (dryRun) return without;
      once.info(`revoking the certificates of ${name}`);
      return await store(without);
    }
    if (dryRun) return authority;
    if (await clearRemovedClients(cluster, authority, operation)) {
      once.info(`cleared away the user and the entries of ${name}`);
    }
    const open = await membersThatAccept(operation, view, authority, serialOf(name, target));
    if (open.length === 0) once.info(`every member that is up refuses new connections of ${name}`);
    const again = await awaitRestarts(operation, view, held, { ...options, why: "which ends open connections" });
    if (again) return again;
    if (open.length === 0) return authority;
    const why = `${
      open.join(", ")
    } still accepts a revoked certificate; see that its --etcd-arg has no --client-crl-file or --listen-client-http-urls`;
    operation.confirm("accepts", new NotYet("unavailable", why));
    throw new QuorateError("failed", why);
  });
  refuseStrays(authority, name, dryRun);
  return changed;
}

/** It tries a certificate with that serial number, since etcd has ports on which it overlooks the list. */
async function membersThatAccept(
  { cluster, signal }: Operation,
  view: ListedView,
  { ca }: Authority,
  serial: string,
): Promise<string[]> {
  const leaf = await currentLeaf({}, { lifetimeMs: PROBE_LEAF_MS, serial }, ca);
  const transport = {
    ...cluster.transport,
    login: undefined,
    tls: new TlsFiles({}, { ...cluster.access.tls.current, ...leaf }),
  };
  const answers = await Promise.all(
    membersUp(view).map(async (member) => {
      const client = new EtcdClient(member.client.endpoint, transport);
      const accepted = await getStatus(client, { signal })
        .then(() => true, (error) => error instanceof EtcdError && error.failure === "status").finally(() =>
          client.close()
        );
      return accepted ? [memberLabel(member)] : [];
    }),
  );
  return answers.flat();
}

function refuseStrays(authority: Authority, name: string, dryRun: boolean): void {
  const trusts = trustedCas(authority).map(fingerprintOf);
  const strays = authority.removed!.filter((each) => each.name === name).flatMap(({ strays }) => strays)
    .filter((stray) => isLiveStray(stray, trusts, Date.now()));
  if (strays.length === 0) return;
  const untilMs = Math.max(...strays.map(({ untilMs }) => untilMs));
  const fact = untilMs === ALWAYS_VALID.untilMs
    ? `an older quorate may have issued ${name} a certificate that cannot be revoked`
    : `an older quorate has issued ${name} a certificate that cannot be revoked, and that works until ${
      formatTime(untilMs)
    }`;
  const rest = dryRun ? "" : "; the rest of the removal is done";
  throw new QuorateError("refused", `${fact}${rest}; to cut it off, run "quorate cert rotate-ca"`);
}
