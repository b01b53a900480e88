// doctor's check that the issued clients are renewed.
import { type ClusterView, membersUp } from "../../cluster/view.ts";
import { commandLine } from "../../core/steps.ts";
import { printable } from "../../core/text.ts";
import { formatTime } from "../../core/units.ts";
import type { Access } from "../../discovery/access.ts";
import { listRoles, listUsers } from "../../etcd/users.ts";
import { type CheckOutcome, type Finding, found } from "../../inspect/finding.ts";
import {
  clientEntryKey,
  isOverdue,
  issueCommand,
  type IssuedClient,
  readIssuedClients,
} from "../../inspect/issued-clients.ts";
import { readRenewalList } from "../clients/renewal-list.ts";
import { isEnforced } from "../clients/users.ts";
import { lockedOut, tenantOfRole } from "../rules/tenants.ts";
import { readNodeEntries } from "../state/entries.ts";
import { NodeStore } from "../state/store.ts";

const NOT_ENFORCED =
  'etcd\'s authentication is off, so each client can read and write every key; run "quorate client enforce"';

const NO_LONGER_ENFORCED = '"client enforce" has been run, but etcd\'s authentication is off, as after a reset to an ' +
  "earlier moment, so each client can read and write every key";

export async function checkClients(
  access: Access,
  view: ClusterView,
  signal: AbortSignal,
): Promise<CheckOutcome & { clients: IssuedClient[] }> {
  const [[up], call] = [membersUp(view), { signal }];
  // A user who may not read our keys has no issued clients to hear of.
  const clients = up ? await readIssuedClients(up.client, signal).catch(() => []) : [];
  const unlessListed = (error: unknown): never[] | Promise<never> => clients.length > 0 ? Promise.reject(error) : [];
  const nodes = up ? await readNodeEntries(up.client, view, signal).catch(unlessListed) : [];
  const enforcing = nodes.some((node) => node.enforcing);
  if (clients.length === 0 && !enforcing) return { findings: [], skipped: true, clients };
  const dropped = await droppedHere(access, clients);
  const enforced = await isEnforced(view, call).catch(() => undefined);
  const users = enforced ? await listUsers(up.client, call).catch(() => undefined) : undefined;
  const hasTenants = enforced === false && !enforcing && (await listRoles(up.client, call)).some(tenantOfRole);
  const findings = [
    ...enforcing && enforced === false
      ? [found(NO_LONGER_ENFORCED, 'run each "quorate client add" again, and then "quorate client enforce"')]
      : [],
    ...clients.flatMap((client) =>
      judge(client, { dropped: dropped.includes(client), nodeGone: !nodes.some(({ name }) => name === client.node) }) ??
        []
    ),
    ...lockedOut(users ? clients : [], users ?? [], Date.now()).map((client) =>
      found(
        `${describe(client)}, and etcd has no such user`,
        printable(`on ${client.node}, run its "quorate client add"`),
      )
    ),
  ];
  return { findings, warnings: [...hasTenants ? [NOT_ENFORCED] : [], ...clients.flatMap(warnOfOldFiles)], clients };
}

/** This machine's, which its list does not have. Only the list's owner can tell. */
async function droppedHere({ preset }: Access, clients: IssuedClient[]): Promise<IssuedClient[]> {
  if (preset?.name !== "node") return [];
  const own = await readRenewalList(new NodeStore(preset.dir)).catch(() => Deno.uid() === 0 ? [] : undefined);
  return clients.filter(({ node, folder }) =>
    own && node === preset.nodeMemberName && !own.some((each) => each.folder === folder)
  );
}

function describe({ name, node, folder, untilMs }: IssuedClient): string {
  const ends = `${untilMs > Date.now() ? "expires" : "expired"} at ${formatTime(untilMs)}`;
  return printable(`the certificate of ${name} in ${folder} on ${node} ${ends}`);
}

function judge(
  client: IssuedClient,
  { dropped, nodeGone }: { dropped: boolean; nodeGone: boolean },
): Finding | undefined {
  const [what, there] = [describe(client), printable(`on ${client.node}`)];
  const forget = `if it is no longer in use, run: ${commandLine("quorate", "kv", "delete", clientEntryKey(client))}`;
  if (nodeGone) return found(`${what}, and that node is gone`, `issue it on a node of the cluster; ${forget}`);
  // Before the folder, since nothing updates what is known of a client that is on no list.
  if (!client.renewal || dropped) {
    return found(`${what}, and no timer renews it`, `${there}, run: ${issueCommand(client)}`);
  }
  if (client.renewal === "absent") return found(`${what}, and that folder is gone`, `bring it back; ${forget}`);
  const remedy = `${there}, run "quorate cert renew", and see "systemctl status quorate-renew.timer"`;
  if (client.problem) return found(`${what}, and its renewal fails: ${printable(client.problem)}`, remedy);
  return isOverdue(client, Date.now()) ? found(`${what}, and its renewal is overdue`, remedy) : undefined;
}

/** No finding, since etcd's Go client reads its certificate at each handshake. */
function warnOfOldFiles(client: IssuedClient): string[] {
  const { name, node, renewal, untilMs, loadedUntilMs = untilMs } = client;
  if (renewal !== "written" || loadedUntilMs >= untilMs) return [];
  const risk = `${name} on ${node} has new files and no hook; unless it has loaded them, it fails at ${
    formatTime(loadedUntilMs)
  }`;
  return [printable(`${risk}; restart it, and there add --on-renew to: ${issueCommand(client)}`)];
}
