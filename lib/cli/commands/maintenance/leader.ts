import { type ClusterView, refuseKine } from "../../../cluster/view.ts";
import { moveLeadership, requireStatusRights } from "../../../coordination/hand-over.ts";
import { QuorateError } from "../../../core/errors.ts";
import type { Member } from "../../../core/member.ts";
import { printable } from "../../../core/text.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import type { Context } from "../../context.ts";
import { text, toggle } from "../../flags.ts";
import { chooseMember } from "../../member-argument.ts";

const MOVE_TIMEOUT_MS = 60_000;

export default defineCommand({
  summary: "print the leader's name, or move leadership",
  description: "Around a move, running proxies briefly hold their clients' bytes, so that no write is stranded.",
  flags: {
    moveTo: text("MEMBER", "make this member the leader"),
    moveOff: text("MEMBER", "make sure that this member is not the leader"),
    moveOffSelf: toggle("the same, for the member whose peer URL is on this node"),
    dryRun: toggle("say who would lead, and change nothing"),
  },
  examples: ["quorate leader", "quorate leader --move-off node-1"],
  timeoutMs: ({ moveTo, moveOff, moveOffSelf }) => moveTo || moveOff || moveOffSelf ? MOVE_TIMEOUT_MS : TIMEOUTS.look,
  async run(context, { flags: { moveTo, moveOff, moveOffSelf, dryRun } }) {
    const goals = [moveTo, moveOff, moveOffSelf].filter(Boolean).length;
    if (goals > 1) throw new QuorateError("usage", "give only one of --move-to, --move-off and --move-off-self");
    if (goals === 0) return await show(context);
    const choice = chooseMember(moveTo ?? moveOff, moveOffSelf);
    const operation = await context.startOperation("moving the leader", dryRun);
    const { view, access } = operation.cluster;
    const { id } = await choice.require(view.members, access);
    const { from, to, changed } = await moveLeadership(operation, moveTo ? { to: id } : { off: id });
    context.out.result(
      { clusterId: view.clusterId, leader: identity(to), previous: identity(from), changed, dryRun },
      printable(to.name || to.id),
    );
  },
});

function identity({ id, name, peerUrls, clientUrls }: Member): Record<string, unknown> {
  return { id, name, peerUrls, clientUrls };
}

async function show(context: Context): Promise<void> {
  const enough = (view: ClusterView): boolean => view.quorum && view.leaderId !== undefined;
  const view = await (await context.cluster()).open({ enough });
  refuseKine(view, "leader");
  requireStatusRights(view);
  const leader = view.members.find(({ id }) => id === view.leaderId);
  if (!leader) throw new QuorateError("unavailable", 'no member names a leader; see "quorate health"');
  context.out.result({ clusterId: view.clusterId, leader: identity(leader) }, printable(leader.name || leader.id));
}
