import { printable } from "../../../core/text.ts";
import type { RecoveryPlan } from "../../../maintenance/recovery/lost-quorum.ts";
import { surveyRecovery } from "../../../maintenance/recovery/survey.ts";
import { rankFolders } from "../../../workflows/stopped-members.ts";
import { defineCommand } from "../../command.ts";
import { Context } from "../../context.ts";
import { flagName, repeated, text } from "../../flags.ts";
import type { GlobalValues } from "../../global-flags.ts";

export default defineCommand({
  summary: "after lost quorum: rank the survivors and print the steps",
  description: "It only reads, and refuses while a quorum answers.",
  flags: { dataDir: repeated(text("DIR", "rank these stopped members' data or WAL folders, and ask no server")) },
  examples: [
    "quorate recover plan --endpoints 10.0.0.1,10.0.0.2,10.0.0.3",
    "quorate recover plan --data-dir /var/lib/etcd",
  ],
  timeoutMs: 30_000,
  async run(context, { flags }) {
    if (flags.dataDir.length > 0) return await printFolders(context, flags.dataDir);
    const cluster = await context.cluster();
    const plan = await surveyRecovery(cluster, context.deadline.remainingMs, credentialWords(context.globals));
    context.out.result({ clusterId: cluster.id, ...plan }, describe(context, cluster.id!, plan));
  },
});

async function printFolders(context: Context, paths: string[]): Promise<void> {
  const folders = await context.reading(rankFolders(paths));
  const rows = folders.map((
    { path, memberId, term, index, commit },
    rank,
  ) => [rank + 1, memberId, term, index, commit, path]);
  context.out.result({ clusterId: folders[0].clusterId, folders }, [
    `These folders are of cluster ${folders[0].clusterId}. Nothing has been changed.`,
    "",
    ...context.out.table(["RANK", "ID", "TERM", "INDEX", "COMMITTED", "FOLDER"], rows),
    "",
    ...folders.filter(({ damaged }) => damaged).map(({ path }) =>
      `The log or the database in ${printable(path)} is damaged, so pass it over.`
    ),
    "Run this on each survivor. Rebuild from the voter with the highest TERM, and among those the highest INDEX.",
    'Start that member, and "quorate recover plan" without --data-dir prints the steps.',
  ]);
}

function describe(context: Context, clusterId: string, plan: RecoveryPlan): string[] {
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
    ...context.out.table(["RANK", "NAME", "ID", "ROLE", "TERM", "INDEX", "REVISION", "NOTE"], rows),
    "",
    ...plan.warnings.map((warning) => `Note: ${printable(warning)}.`),
    ...(plan.warnings.length > 0 ? [""] : []),
    ...plan.steps.flatMap(({ text, commands }, index) => [
      `${index + 1}. ${text}`,
      ...commands.map((line) => `     ${line}`),
    ]),
  ];
}

/** The flags that a printed command needs to be let in as this one was. None of them holds a secret. */
function credentialWords(globals: GlobalValues): string[] {
  const keys = ["preset", "presetDir", "cacert", "cert", "key", "user", "passwordFile", "egressConfig"] as const;
  return keys.flatMap((key) => globals[key] === undefined ? [] : [flagName(key), globals[key]]);
}
