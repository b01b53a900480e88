// What is worth an alert about a cluster, as numbers. What cannot be told has no value, and is never given as 0.
import type { ClusterView, MemberView } from "../cluster/view.ts";
import { messageOf } from "../core/errors.ts";
import { voterCount } from "../core/quorum.ts";
import type { Access } from "../discovery/access.ts";
import type { Logger } from "../sys/log.ts";
import { certificatesInUse } from "./certificate-checks.ts";
import { seeCertificates } from "./certificates-in-use.ts";
import { judgeHealth, KIND_OF_STATE } from "./health.ts";
import type { LostLink } from "./lost-links.ts";
import { findQuotas, sampleForQuotas } from "./quotas.ts";

export interface Reading {
  name: string;
  help: string;
  labels: Record<string, string>;
  value: number;
}

export function reading(name: string, help: string, value?: number, labels: Reading["labels"] = {}): Reading[] {
  return value === undefined ? [] : [{ name, help, labels, value }];
}

export function healthReadings(view: ClusterView, lostLinks: LostLink[] = []): Reading[] {
  const { state, canLose } = judgeHealth(view, lostLinks);
  const listed = view.members.length > 0;
  return [
    ...Object.keys(KIND_OF_STATE).flatMap((each) =>
      reading("quorate_cluster_state", "1 for the verdict of quorate health.", +(each === state), { state: each })
    ),
    ...reading("quorate_cluster_voters", "Voters in the member list.", listed ? voterCount(view.members) : undefined),
    ...reading("quorate_cluster_can_lose", "How many more voters may fail.", listed ? canLose : undefined),
    ...(view.quorum ? ["NOSPACE", "CORRUPT"] : []).flatMap((alarm) => {
      const raised = view.alarms.some(({ type }) => type === alarm);
      return reading("quorate_cluster_alarm", "1 while the alarm is raised.", +raised, { alarm });
    }),
    ...view.members.flatMap((member) =>
      reading(
        "quorate_member_up",
        "1 while it is up, or a learner that answers.",
        +!member.problem,
        labelsOf(member, view),
      )
    ),
    ...(view.kine ? [] : view.members).flatMap((member) => {
      const [{ id, status }, labels] = [member, labelsOf(member, view)];
      return !status ? [] : [
        ...reading("quorate_member_leader", "1 for the leader.", +(view.quorum && id === view.leaderId), labels),
        ...reading("quorate_member_version_info", "Always 1.", 1, { ...labels, version: status.version }),
      ];
    }),
  ];
}

/** Where etcd keeps its status for root, or has no quota in it, its own metrics tell anyone. */
export async function sizeReadings(view: ClusterView, access: Access, signal: AbortSignal): Promise<Reading[]> {
  const samples = await sampleForQuotas(view, access, signal).catch(() => new Map<string, never>());
  const quotas = view.kine ? undefined : await findQuotas(view, { access, samples }, signal).catch(() => undefined);
  return view.members.flatMap((member) => {
    const { id, status } = member;
    const sample = samples.get(id);
    const quota = quotas?.get(id) ?? status?.quotaBytes ?? sample?.quotaBytes ?? -1;
    const bytes = (name: string, help: string, value?: number): Reading[] =>
      reading(`quorate_member_${name}_bytes`, help, value, labelsOf(member, view));
    return [
      ...bytes(
        "db_size",
        "The database file, which counts against the quota.",
        status?.dbSizeBytes ?? sample?.sizeBytes,
      ),
      ...bytes("db_in_use", "What a defragmentation would leave.", status?.dbSizeInUseBytes ?? sample?.inUseBytes),
      ...bytes("quota", "The size at which etcd stops taking writes.", quota > 0 ? quota : undefined),
    ];
  });
}

export async function certificateReadings(
  view: ClusterView,
  access: Access,
  { signal, log }: { signal: AbortSignal; log: Logger },
): Promise<Reading[]> {
  // A managed member shows one certificate on both ports, and would log each visit to its peer port.
  const options = { peerPorts: access.preset?.name !== "node", signal };
  const seen = await seeCertificates(view, access, options).catch((error) => {
    log.warn(`the certificates could not be seen: ${messageOf(error)}`);
  });
  if (!seen) return [];
  for (const warning of seen.warnings) log.warn(warning);
  return [...Map.groupBy(certificatesInUse(seen), ({ what }) => what)].flatMap(([certificate, all]) => {
    const soonestMs = Math.min(...all.map(({ certificate }) => Date.parse(certificate.validTo)));
    return reading("quorate_certificate_expiry_timestamp_seconds", "When it expires.", soonestMs / 1000, {
      certificate,
    });
  });
}

function labelsOf({ id, name, clientUrls }: MemberView, { kine }: ClusterView): Reading["labels"] {
  return { member: kine ? clientUrls[0] : name || id, id };
}
