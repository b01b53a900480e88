// doctor's check of settings that differ between nodes, or that will hurt at the next start.
import { type ClusterView, membersUp } from "../../cluster/view.ts";
import { hostIn } from "../../core/endpoint.ts";
import { memberLabel } from "../../core/member.ts";
import { printable } from "../../core/text.ts";
import type { Access } from "../../discovery/access.ts";
import { type CheckOutcome, type Finding, found } from "../../inspect/finding.ts";
import { isSwitchedOn, readMemberFlags } from "../../inspect/member-flags.ts";
import { namesMajority, SPLIT_REMEDY } from "../rules/start.ts";
import { describeDisagreement, findDisagreements } from "../settings/agreement.ts";
import { type NodeEntry, readNodeEntries } from "../state/entries.ts";

export async function checkSettings(access: Access, view: ClusterView, signal: AbortSignal): Promise<CheckOutcome> {
  const [seen, [up]] = [await readMemberFlags(view, access, signal), membersUp(view)];
  // A user who may not read our keys has no managed nodes to hear of.
  const entries = up ? await readNodeEntries(up.client, view, signal).catch(() => []) : [];
  const findings = view.members.filter(({ id }) =>
    seen.has(id) && isSwitchedOn(seen.get(id)!.flags, "force-new-cluster")
  )
    .map((member) =>
      found(
        `${memberLabel(member)} is started with --force-new-cluster, which drops every other member at each start`,
        "take it out of its flags, variables and configuration, and restart that member",
        member.id,
      )
    );
  const voters = view.members.filter(({ learner }) => !learner).map(({ peerUrls }) => hostIn(peerUrls[0] ?? "") ?? "")
    .sort();
  const remedy = `run there: quorate node up --peers ${voters.join()}`;
  const warnings: string[] = [];
  for (const { name, peers, memberId, rival, heldBack } of entries.filter(({ memberId }) => memberId)) {
    if (rival) {
      findings.push(found(printable(`there are two clusters: ${name} sees that ${rival}`), SPLIT_REMEDY, memberId));
    }
    if (heldBack) {
      findings.push(
        found(
          printable(`on ${name}, ${heldBack}`),
          'run "quorate node restart" there, which checks and tries the installed one',
          memberId,
        ),
      );
    }
    const omission = printable(
      `the --peers of ${name} leave out ${voters.filter((host) => !peers.includes(host)).join(", ")}`,
    );
    if (!namesMajority(peers, voters)) {
      findings.push(found(`${omission}, so a wipe could split the cluster`, remedy, memberId));
    } else if (voters.some((host) => !peers.includes(host))) warnings.push(`${omission}; ${remedy}`);
  }
  const agree = 'compare "quorate node settings" on those nodes, and give each the same with "quorate node up"';
  findings.push(...findDisagreements(entries).map((each) => found(printable(describeDisagreement(each)), agree)));
  findings.push(...findUnfinishedChange(entries));
  return { findings, warnings, skipped: seen.size === 0 && entries.length === 0 };
}

/** Until its end, whatever has leaked still works. */
function findUnfinishedChange(entries: NodeEntry[]): Finding[] {
  const rerun = 'run "quorate token rotate" again with the new token';
  const newest = Math.max(...entries.map(({ generation }) => generation));
  const changing = entries.find(({ generation }) => generation === newest)?.changing;
  if (changing === "token") {
    return [found("a change of the token is not finished, so the CA that the old token opens still gets in", rerun)];
  }
  if (changing) {
    return [found("a change of the CA is not finished, so the old CA still gets in", 'run "quorate cert rotate-ca"')];
  }
  const given = entries.filter(({ nextToken, generation }) => nextToken && generation === newest).map(({ name }) =>
    name
  );
  if (given.length === 0) return [];
  const message = `a new token has been given to ${given.join(", ")}, and the cluster still has the old one`;
  return [found(printable(message), `on each node, ${rerun}`)];
}
