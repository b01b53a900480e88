import { ELECTION_MS, observe } from "../../cluster/observe.ts";
import { requireList } from "../../cluster/view.ts";
import { printable } from "../../core/text.ts";
import { type Access, isRancher } from "../../discovery/access.ts";
import { stackedDataDir } from "../../discovery/kubeadm.ts";
import { type NodeKind } from "../../maintenance/rebuild-steps.ts";
import { planRecovery, type RecoveryPlan, votersMissing } from "../../maintenance/recover-plan.ts";
import { sleep } from "../../sys/time.ts";
import { defineCommand } from "../command.ts";
import { table } from "../output.ts";

const LOOK_MS = 4000;

export const command = defineCommand({
  summary: "after lost quorum: rank the survivors and print the steps",
  description: "It only reads, and refuses while a quorum answers.",
  flags: {},
  examples: ["quorate recover plan --endpoints 10.0.0.1,10.0.0.2,10.0.0.3"],
  timeoutMs: 30_000,
  async run(context) {
    const { signal, deadline } = context;
    const cluster = await context.cluster();
    const look = async () =>
      requireList(await observe(cluster, { signal, until: (seen) => seen.quorum }), cluster.pinnedId);
    const giveUpAt = performance.now() + Math.min(ELECTION_MS, deadline.remainingMs - LOOK_MS);
    let view = await look();
    // With a majority running, this may be no more than an election.
    while (!view.quorum && !view.kine && votersMissing(view.members) <= 0 && performance.now() < giveUpAt) {
      await sleep(250, signal);
      view = await look();
    }
    const plan = planRecovery(view, await nodeKind(cluster.access.preset));
    context.out.result({ clusterId: view.clusterId, ...plan }, describe(view.clusterId, plan));
  },
});

async function nodeKind(preset: Access["preset"]): Promise<NodeKind> {
  if (!preset || isRancher(preset)) return preset;
  const dataDir = await stackedDataDir(preset.dir);
  return dataDir === undefined ? undefined : { name: "kubeadm", dir: preset.dir, dataDir };
}

function describe(clusterId: string, plan: RecoveryPlan): string[] {
  const role = (member: { learner: boolean }): string => member.learner ? "learner" : "voter";
  const rows = [
    ...plan.survivors.map((member, index) => {
      const { name, id, raftTerm, raftIndex, revision } = member;
      const note = id === plan.seedId ? "rebuild from this one" : "";
      return [index + 1, name, id, role(member), raftTerm, raftIndex, revision, note];
    }),
    ...plan.silent.map((member) => ["-", member.name || "-", member.id, role(member), "-", "-", "-", member.problem]),
  ];
  return [
    `Cluster ${clusterId} has no quorum. Nothing has been changed.`,
    "",
    ...table(["RANK", "NAME", "ID", "ROLE", "TERM", "INDEX", "REVISION", "NOTE"], rows),
    "",
    ...plan.warnings.map((warning) => `Note: ${printable(warning)}.`),
    ...(plan.warnings.length > 0 ? [""] : []),
    ...plan.steps.flatMap(({ text, commands }, index) => [
      `${index + 1}. ${text}`,
      ...commands.map((line) => `     ${line}`),
    ]),
  ];
}
