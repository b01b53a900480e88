import { clusterIdOf } from "../../../cluster/view.ts";
import { printable, quote } from "../../../core/text.ts";
import { examine, readHealthKey } from "../../../inspect/examine.ts";
import { judgeHealth, KIND_OF_STATE } from "../../../inspect/health.ts";
import { findLostLinks } from "../../../inspect/lost-links.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { text } from "../../flags.ts";
import { verdictLines } from "./verdict.ts";

export default defineCommand({
  summary: "give one verdict, a reason for each member, and how many more may fail",
  description: "Exits 0 when healthy, 3 when degraded, 9 when an alarm blocks writes, and 4 without quorum or when " +
    "nothing answers. A learner never makes the cluster degraded.",
  flags: { keyPrefix: text("PREFIX", "also read PREFIX/health within 2 s, as kube-apiserver's own check does") },
  examples: ["quorate health", "quorate health --key-prefix /registry --json"],
  timeoutMs: TIMEOUTS.look,
  async run(context, { flags: { keyPrefix } }) {
    const { out, deadline } = context;
    const cluster = await context.cluster();
    const view = await examine(cluster, deadline);
    const healthKey = keyPrefix === undefined ? undefined : await readHealthKey(view, keyPrefix, deadline);
    const unread = healthKey?.readable === false ? [`cannot read ${quote(healthKey.key)}: ${healthKey.reason}`] : [];
    const health = judgeHealth(view, await findLostLinks(view, cluster.access, deadline), unread);
    const rows = health.members.map((member) => [
      view.kine ? member.clientUrls[0] : member.name || "-",
      member.id,
      member.role,
      member.healthy ? "yes" : "no",
      member.reason,
    ]);
    out.result({ ...health, clusterId: clusterIdOf(view) ?? null, kine: view.kine, healthKey }, [
      ...verdictLines(health, view, out),
      ...(healthKey?.readable ? [`the health key ${printable(healthKey.key)} is readable`] : []),
      ...(rows.length > 0 ? ["", ...context.out.table(["NAME", "ID", "ROLE", "HEALTHY", "REASON"], rows)] : []),
    ]);
    return KIND_OF_STATE[health.state];
  },
});
