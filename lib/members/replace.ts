import type { ClusterView } from "../cluster/view.ts";
import type { Operation } from "../coordination/operation.ts";
import { hostIn } from "../core/endpoint.ts";
import { isKind, QuorateError } from "../core/errors.ts";
import { type Member, memberLabel, tryParseId, unmistakableId } from "../core/member.ts";
import { quote } from "../core/text.ts";
import { tidyUp } from "../sys/time.ts";
import type { Addition } from "./add.ts";
import { afterChange, finishJoin, joinMember, type JoinRequest } from "./join.ts";
import { assignmentsFor, clashWith, isNewcomer, type Newcomer } from "./newcomer.ts";
import { planAdd } from "./plan-add.ts";
import { forgetReservation, removeMember } from "./remove.ts";
import { deleteNote, readNote, writeNote } from "./replacement-note.ts";

export interface ReplaceRequest extends JoinRequest {
  /** MEMBER as the operator wrote it, or "--self". */
  reference: string;
  find(members: Member[]): Promise<Member | undefined>;
}

/** Removes, then joins: with a dead voter in the list, etcd takes no new member. */
export async function replaceMember(
  operation: Operation,
  request: ReplaceRequest,
): Promise<Addition & { removed?: Member }> {
  const { cluster, dryRun } = operation;
  const { old, view } = await operation.lookUp(async (view) => ({
    old: await findOld(operation, view, request),
    view,
  }));
  const goneId = unmistakableId(request.reference);
  if (old) await removeOld(operation, old, request);
  else if (goneId) await forgetReservation(operation, goneId);
  if (old && dryRun) return { ...await rehearseJoin(operation, view, old, request), removed: old };
  operation.halfDone = old !== undefined;
  let joined: Addition;
  try {
    joined = await joinMember(operation, request);
  } catch (error) {
    if (!old) throw error;
    const said = error instanceof QuorateError && "memberId" in error.details;
    const note = `${memberLabel(old)} has been removed${said ? "" : ": run the same command again to resume"}`;
    throw afterChange(error, operation, note, { removedId: old.id });
  }
  if (!dryRun && !goneId) {
    await tidyUp((signal) =>
      cluster.call((client) => deleteNote(client, request.name, signal), { signal, patient: true })
    );
  }
  return { ...joined, removed: old };
}

/** Nothing, if an earlier run has removed it. */
async function findOld(operation: Operation, view: ClusterView, request: ReplaceRequest): Promise<Member | undefined> {
  const { reference, name } = request;
  const old = await request.find(view.members);
  if (old) {
    const confusable = clashWith(old, request) !== undefined ||
      await request.find([successorOf(old, request)]) !== undefined;
    if (!confusable || tryParseId(reference) === old.id) return old;
    throw new QuorateError(
      "refused",
      `${quote(reference)} could be the old member or its replacement, which a rerun must not remove; ` +
        `if ${memberLabel(old)} is the old one, name it as ${old.id}`,
    );
  }
  const resumes = async (): Promise<boolean> => {
    const note = await readNote(operation.cluster.anyClient(), name, operation.signal);
    return note?.reference === reference && note.clusterId === view.clusterId;
  };
  if (unmistakableId(reference) || view.members.some((member) => isNewcomer(member, request)) || await resumes()) {
    operation.log.info(`${quote(reference)} is not in the list, so only the join is left`);
    return undefined;
  }
  const known = view.members.map(memberLabel).join(", ");
  const remedy = 'if it has been removed already, use "quorate member join"';
  throw new QuorateError("not-found", `no member is ${quote(reference)}; the members are ${known}; ${remedy}`);
}

/** The replacement as a rerun would see it. On the old member's host, it is likely to take over its client URL. */
function successorOf(old: Member, { name, peerUrls }: Newcomer): Member {
  const clientUrls = old.clientUrls.filter((url) => peerUrls.map(hostIn).includes(hostIn(url)));
  return { id: "", name, peerUrls, clientUrls, learner: false, started: true };
}

function removeOld(operation: Operation, old: Member, request: ReplaceRequest): Promise<void> {
  const { cluster, signal } = operation;
  const { reference, name, force } = request;
  // Nothing is removed for a join that could not follow.
  const check = (view: ClusterView): void => {
    const members = view.members.filter(({ id }) => id !== old.id);
    const plan = planAdd({ ...view, members }, { state: "free" }, { ...request, voter: false, allowOutage: false });
    if (plan.step === "refuse" || plan.step === "wait") operation.stopAt(plan);
    // The removal comes first, so this voter is not one that an earlier run has joined.
    if (plan.step === "done" && !plan.member.learner) {
      throw new QuorateError(
        "refused",
        `${memberLabel(plan.member)} is a voter already, so nothing would take the place of ${memberLabel(old)}; ` +
          `give the new member's --name and --peer-urls, or use "quorate member remove ${old.id}"`,
      );
    }
    assignmentsFor(request, members);
  };
  const beforeSending = async (view: ClusterView): Promise<void> => {
    if (unmistakableId(reference)) return;
    try {
      await writeNote(cluster.anyClient(old.id), name, { clusterId: view.clusterId!, reference }, signal);
    } catch (error) {
      if (!isKind(error, "read-only")) throw error;
      operation.once.warn(`etcd is read-only, so if this run is cut short, resume it with ${old.id} as MEMBER`);
    }
  };
  const liveRemedy = 'join the new member first and then use "quorate member remove --live", or give --force';
  return removeMember(operation, old, {
    command: "member replace",
    live: force,
    liveRemedy,
    force,
    keepQuorum: true,
    check,
    beforeSending,
  });
}

/** A dry run's list still has the old member, so the join is described from the list without it. */
async function rehearseJoin(
  operation: Operation,
  view: ClusterView,
  old: Member,
  request: ReplaceRequest,
): Promise<Addition> {
  const members = view.members.filter(({ id }) => id !== old.id);
  const member = members.find((candidate) => isNewcomer(candidate, request));
  if (!member) operation.did("add", `would add ${request.name} as a learner`);
  return await finishJoin(operation, request, { member, assignments: assignmentsFor(request, members) });
}
