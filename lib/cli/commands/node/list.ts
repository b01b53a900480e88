import { formatSize, formatTime } from "../../../core/units.ts";
import { listNodes } from "../../../node/commands/list.ts";
import { describeDisagreement } from "../../../node/settings/agreement.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";

export default defineCommand({
  summary: "list every node: its state, versions, newest backup and free disk, and the settings that differ",
  description: "It works from any machine that can reach the cluster, and needs a quorum.",
  flags: {},
  examples: ["quorate node list"],
  timeoutMs: 2 * TIMEOUTS.look,
  async run(context) {
    const cluster = await context.cluster();
    const listed = await listNodes(cluster);
    for (const each of listed.disagreements) context.log.warn(describeDisagreement(each));
    const nodes = listed.nodes.map(({ name, role, state, member, entry, newestBackupMs, differs }) => ({
      name,
      role,
      state,
      memberId: member?.id ?? null,
      quorateVersion: entry?.quorateVersion ?? null,
      etcdVersion: member?.status?.version ?? null,
      newestBackup: newestBackupMs === undefined ? null : formatTime(newestBackupMs),
      freeBytes: entry?.freeBytes ?? null,
      differs,
    }));
    const rows = nodes.map(({ name, role, state, quorateVersion, etcdVersion, newestBackup, freeBytes, differs }) =>
      [
        name,
        role,
        state,
        quorateVersion,
        etcdVersion,
        newestBackup,
        freeBytes === null ? null : formatSize(freeBytes),
        differs.join(" "),
      ]
        .map((cell) => cell || "-")
    );
    const header = ["NAME", "ROLE", "STATE", "QUORATE", "ETCD", "NEWEST BACKUP", "FREE DISK", "DIFFERS IN"];
    context.out.result({ clusterId: cluster.id, nodes }, context.out.table(header, rows));
  },
});
