import { clusterIdOf } from "../../../cluster/view.ts";
import type { RegisteredProxy } from "../../../coordination/registry.ts";
import { describeReservation } from "../../../coordination/reservation.ts";
import { printable } from "../../../core/text.ts";
import { examine } from "../../../inspect/examine.ts";
import { judgeHealth, KIND_OF_STATE } from "../../../inspect/health.ts";
import { findLostLinks } from "../../../inspect/lost-links.ts";
import {
  clusterVersionOf,
  downgradeUnderWay,
  type MemberStatus,
  memberStatuses,
  readOwnRecords,
} from "../../../inspect/status.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { Context, LOCAL_VIEW } from "../../context.ts";
import { sizeCell } from "../../output.ts";
import { verdictLines } from "./verdict.ts";

export default defineCommand({
  summary: "show each member's role, version, size, waste, lag, alarms and marks, and the running proxies",
  description: 'It exits as "quorate health" does. Without quorum it still answers, with the members\' local views.',
  flags: {},
  examples: ["quorate status", "quorate status --json"],
  timeoutMs: TIMEOUTS.look,
  async run(context) {
    const cluster = await context.cluster();
    const view = await examine(cluster, context.deadline);
    const [lostLinks, { reservation, proxies, unread }, clusterVersion] = await Promise.all([
      findLostLinks(view, cluster.access, context.deadline),
      readOwnRecords(view, context.deadline),
      clusterVersionOf(view, context.deadline),
    ]);
    const health = judgeHealth(view, lostLinks);
    if (unread !== undefined) context.log.warn(`marks and proxies may be missing: ${unread}`);
    const members = memberStatuses(view, reservation);
    const downgradeTo = downgradeUnderWay(view);
    const localView = health.state === "no-quorum" && members.length > 0;
    const document = {
      state: health.state,
      canLose: health.canLose,
      problems: health.problems,
      clusterId: clusterIdOf(view) ?? null,
      clusterVersion: clusterVersion ?? null,
      downgradeTo: downgradeTo ?? null,
      kine: view.kine,
      localView,
      leaderId: view.quorum ? view.leaderId ?? null : null,
      members,
      reservations: (reservation ? [reservation] : []).map(({ memberId, operation, holder, reason, since }) => (
        { memberId: memberId ?? null, operation, holder, reason, since }
      )),
      proxies: proxies.map(({ host, pid, listens, since }) => ({ host, pid, listens, since })),
      unread: unread ?? null,
    };
    const paragraphs = [
      [
        ...verdictLines(health, view, context.out),
        ...(clusterVersion ? [`the cluster's version is ${clusterVersion}`] : []),
        ...(downgradeTo ? [printable(`a downgrade to ${downgradeTo} is under way, until every member runs that`)] : []),
        ...(localView ? [LOCAL_VIEW] : []),
      ],
      memberTable(context, members),
      reservation ? [describeReservation(reservation)] : [],
      proxyTable(context, proxies),
    ];
    context.out.result(document, paragraphs.filter((lines) => lines.length > 0).map((l) => l.join("\n")).join("\n\n"));
    return KIND_OF_STATE[health.state];
  },
});

function memberTable(context: Context, members: MemberStatus[]): string[] {
  const rows = members.map((member) => [
    member.role === "kine" ? member.clientUrls[0] : member.name || "-",
    member.id,
    member.role,
    member.learner ? "-" : member.up ? "yes" : "no",
    member.version ?? "-",
    sizeCell(member.dbSizeBytes),
    sizeCell(member.wastedBytes),
    member.lag ?? "-",
    member.alarms.join(",") || "-",
    member.marks.join(",") || "-",
  ]);
  const header = ["NAME", "ID", "ROLE", "UP", "VERSION", "SIZE", "WASTE", "LAG", "ALARMS", "MARKS"];
  return rows.length === 0 ? [] : context.out.table(header, rows);
}

function proxyTable(context: Context, proxies: RegisteredProxy[]): string[] {
  const rows = proxies.map(({ host, pid, listens, since }) => [host, pid, listens.join(","), since]);
  return rows.length === 0 ? [] : context.out.table(["PROXY ON", "PID", "LISTENS", "SINCE"], rows);
}
