import { type ClusterView, type MemberView, refuseKine } from "../../cluster/view.ts";
import { QuorateError } from "../../core/errors.ts";
import { knownFaults } from "../../core/etcd-version.ts";
import { type Member, memberLabel } from "../../core/member.ts";
import { majority } from "../../core/quorum.ts";
import { plural } from "../../core/text.ts";
import { alarmedIds, type Status } from "../../etcd/status.ts";
import { type NodeKind, rebuildSteps } from "./rebuild-steps.ts";

type Named = Pick<Member, "id" | "name" | "learner">;
type Survivor = Named & Pick<Status, "raftTerm" | "raftIndex" | "raftAppliedIndex"> & { revision: number };

export interface RecoveryStep {
  text: string;
  commands: string[];
}

export interface RecoveryPlan {
  /** The most complete first. */
  survivors: Survivor[];
  silent: (Named & { problem: string })[];
  /** The voter to rebuild from. Absent when none gave its status. */
  seedId?: string;
  warnings: string[];
  steps: RecoveryStep[];
}

function rankSurvivors(members: MemberView[]): Survivor[] {
  return members.flatMap(({ id, name, learner, status }) => {
    if (!status) return [];
    const { raftTerm, raftIndex, raftAppliedIndex, header: { revision } } = status;
    return [{ id, name, learner, raftTerm, raftIndex, raftAppliedIndex, revision }];
  }).sort((a, b) =>
    b.raftTerm - a.raftTerm || b.raftIndex - a.raftIndex || b.raftAppliedIndex - a.raftAppliedIndex ||
    +a.learner - +b.learner || a.id.localeCompare(b.id)
  );
}

/** How many more voters must run before a quorum can form. At 0 or less, one may yet form by itself. */
export function votersMissing(members: MemberView[]): number {
  const voters = members.filter((member) => !member.learner);
  return majority(voters.length) - voters.filter((member) => member.client).length;
}

export function planRecovery(view: ClusterView, node: NodeKind, credentials: string[] = []): RecoveryPlan {
  refuseKine(view, "quorum to recover");
  if (view.quorum) {
    throw new QuorateError(
      "refused",
      `cluster ${view.clusterId} has a quorum, and rebuilding it would lose data; see "quorate status", and "quorate member replace" for a dead member`,
    );
  }
  const survivors = rankSurvivors(view.members);
  const corrupt = new Set(alarmedIds(view.members.flatMap(({ status }) => status?.alarms ?? []), "CORRUPT"));
  const seed = survivors.find(({ id, learner }) => !learner && !corrupt.has(id));
  const silent = view.members.filter((member) => !member.status)
    .map(({ id, name, learner, problem }) => ({ id, name, learner, problem: problem ?? "it gave no status" }));
  const warnings = [
    ...(corrupt.has("0")
      ? ["the members' data differed, and etcd could not tell whose is damaged; prefer a snapshot"]
      : []),
    ...survivors.slice(0, seed ? survivors.indexOf(seed) : undefined).map((member) =>
      `${memberLabel(member)} is passed over: it ${member.learner ? "is a learner" : "has a CORRUPT alarm"}`
    ),
    ...silent.filter((member) => !member.learner).map((member) =>
      `${memberLabel(member)} could not be ranked, and may hold newer writes`
    ),
  ];
  const [[chosen], others] = [true, false].map((is) => view.members.filter(({ id }) => (id === seed?.id) === is));
  const faults = chosen && knownFaults(chosen.status!.version, "force-new-cluster");
  if (faults) warnings.push(`${faults.message}; ${faults.fixedIn} does not`);
  const rebuilding = chosen &&
    rebuildSteps(chosen, others, node, credentials).map(({ what, commands }) => ({ text: `${what}.`, commands }));
  const steps = [repairStep(view.members), ...rebuilding ?? [RESTORE]];
  return { survivors, silent, seedId: seed?.id, warnings, steps };
}

const RESTORE: RecoveryStep = {
  text: "No voter can be named to rebuild from. If none has its data left, restore a snapshot on each member.",
  commands: ["quorate snapshot restore --help"],
};

function repairStep(members: MemberView[]): RecoveryStep {
  const missing = votersMissing(members);
  const away = members.filter((member) => !member.learner && !member.client).map(memberLabel).join(", ");
  const cure = missing > 0
    ? `Bring back ${plural(missing, "voter")} of ${away}, with the data intact.`
    : "Enough voters run, but they elect no leader. Check the network, certificates and disks between them.";
  return {
    text: `${cure} That loses nothing, and ends the recovery. Go on only if it cannot be done.`,
    commands: ["quorate wait --for quorum"],
  };
}
