import { type ClusterView, type MemberView, refuseKine } from "../cluster/view.ts";
import { QuorateError } from "../core/errors.ts";
import { memberLabel } from "../core/member.ts";
import { majority } from "../core/quorum.ts";
import { plural, printable, shellWord } from "../core/text.ts";
import type { Access } from "../discovery/access.ts";

type Distribution = NonNullable<Access["preset"]>["name"] | undefined;

export interface Survivor {
  id: string;
  name: string;
  learner: boolean;
  raftTerm: number;
  raftIndex: number;
  raftAppliedIndex: number;
  revision: number;
}

export interface RecoveryStep {
  text: string;
  commands: string[];
}

export interface RecoveryPlan {
  /** The most complete first. */
  survivors: Survivor[];
  silent: { id: string; name: string; learner: boolean; problem: string }[];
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

export function planRecovery(view: ClusterView, distribution: Distribution): RecoveryPlan {
  refuseKine(view, "quorum to recover");
  if (view.quorum) {
    throw new QuorateError(
      "refused",
      `cluster ${view.clusterId} has a quorum, and rebuilding it would lose data; see "quorate status", and "quorate member replace" for a dead member`,
    );
  }
  const survivors = rankSurvivors(view.members);
  const corrupt = new Set(
    view.members.flatMap((m) => m.status?.alarms ?? []).filter((a) => a.type === "CORRUPT").map((a) => a.memberId),
  );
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
  const steps = [repairStep(view.members), ...(seed ? rebuildSteps(view.members, seed, distribution) : [RESTORE])];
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

function rebuildSteps(members: MemberView[], seed: Survivor, distribution: Distribution): RecoveryStep[] {
  const others = members.filter((member) => member.id !== seed.id);
  const label = memberLabel(seed);
  const stop = "Stop the API servers, and etcd on every member. Make sure that the silent ones stay off: " +
    "two of them that meet again would be a second cluster with the same ID.";
  const copy = `On ${label}, copy etcd's data folder to a safe place.`;
  const loss = "Writes that it never received are lost.";
  const check = {
    text:
      "Check that it serves, and is the only member listed. If not, put the copy back and upgrade etcd: some 3.5 releases have faults here.",
    commands: ["quorate wait --for quorum", "quorate member list"],
  };
  const finish = { text: "Start the API servers, and check the cluster.", commands: ["quorate health"] };
  if (distribution === "k3s" || distribution === "rke2") {
    const unit = distribution === "k3s" ? "k3s" : "rke2-server";
    return [
      { text: stop, commands: [distribution === "k3s" ? "systemctl stop k3s" : "rke2-killall.sh"] },
      { text: `${copy} It is server/db in ${distribution}'s data folder.`, commands: [] },
      {
        text: `On ${label}, reset the cluster to this one member. ${loss}`,
        commands: [`${distribution} server --cluster-reset`, `systemctl start ${unit}`],
      },
      check,
      {
        text: "On each other server, one at a time, move server/db aside and start it, so that it joins afresh.",
        commands: [`systemctl start ${unit}`],
      },
      finish,
    ];
  }
  const where = distribution === "kubeadm" ? " (in /etc/kubernetes/manifests/etcd.yaml)" : "";
  const joins = others.map(({ id, name, peerUrls }) =>
    printable(`quorate member join ${shellWord(name || id)} --peer-urls ${shellWord(peerUrls.join(","))}`) +
    " --env-file /etc/etcd/join.env -- systemctl start etcd"
  );
  return [
    { text: stop, commands: [] },
    { text: copy, commands: [] },
    { text: `On ${label}, start etcd with --force-new-cluster added to its flags${where}. ${loss}`, commands: [] },
    check,
    { text: "Take that flag away and restart etcd. Left in place, it drops the others at each start.", commands: [] },
    distribution === "kubeadm"
      ? { text: "Reset each other node, and join it with --control-plane, one at a time.", commands: ["kubeadm reset"] }
      : {
        text: "On each other member, one at a time, move the data folder aside and join afresh. " +
          "Adapt the file and the start command to your unit.",
        commands: joins,
      },
    finish,
  ];
}
