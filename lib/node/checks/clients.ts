// doctor's check that the issued clients are renewed.
import { type ClusterView, membersUp } from "../../cluster/view.ts";
import { printable } from "../../core/text.ts";
import { formatTime } from "../../core/units.ts";
import type { Access } from "../../discovery/access.ts";
import { listRoles } from "../../etcd/users.ts";
import { type CheckOutcome, type Finding, found } from "../../inspect/finding.ts";
import { isOverdue, issueCommand, type IssuedClient, readIssuedClients } from "../../inspect/issued-clients.ts";
import { readRenewalList } from "../clients/renewal-list.ts";
import { isEnforced } from "../clients/users.ts";
import { tenantOfRole } from "../rules/tenants.ts";
import { NodeStore } from "../state/store.ts";

export async function checkClients(
  { preset }: Access,
  view: ClusterView,
  signal: AbortSignal,
): Promise<CheckOutcome & { clients: IssuedClient[] }> {
  const [up] = membersUp(view);
  // A user who may not read our keys has no issued clients to hear of.
  const clients = up ? await readIssuedClients(up.client, signal).catch(() => []) : [];
  if (clients.length === 0) return { findings: [], skipped: true, clients };
  const own = preset?.name === "node"
    ? await readRenewalList(new NodeStore(preset.dir)).catch(() => Deno.uid() === 0 ? [] : undefined)
    : undefined;
  const isDropped = ({ node, folder }: IssuedClient): boolean =>
    own !== undefined && node === preset!.nodeMemberName && !own.some((each) => each.folder === folder);
  const findings = clients.flatMap((client) => judge(client, isDropped(client)) ?? []);
  const hasTenants = (await listRoles(up.client, { signal }).catch(() => [])).some(tenantOfRole);
  const open = hasTenants && await isEnforced(view, { signal }) === false;
  const warning =
    'etcd\'s authentication is off, so each client can read and write every key; run "quorate client enforce"';
  return { findings, warnings: open ? [warning] : [], clients };
}

function judge(client: IssuedClient, dropped: boolean): Finding | undefined {
  const { name, node, folder, untilMs, renewal, problem } = client;
  const ends = `${untilMs > Date.now() ? "expires" : "expired"} at ${formatTime(untilMs)}`;
  const what = printable(`the certificate of ${name} in ${folder} on ${node} ${ends}`);
  const there = printable(`on ${node}`);
  if (!renewal || dropped) {
    return found(`${what}, and no timer renews it`, `${there}, run: ${issueCommand(client)}`);
  }
  const remedy = `${there}, run "quorate cert renew", and see "systemctl status quorate-renew.timer"`;
  if (problem) return found(`${what}, and its renewal fails: ${printable(problem)}`, remedy);
  return isOverdue(client, Date.now()) ? found(`${what}, and its renewal is overdue`, remedy) : undefined;
}
