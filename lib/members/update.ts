import { AGAIN } from "../cluster/cluster.ts";
import { Claimant } from "../coordination/claimant.ts";
import type { Operation } from "../coordination/operation.ts";
import {
  describeDown,
  type Obstacle,
  planTurn,
  refuse,
  type SeenMember,
  type Situation,
  type Turn,
  votersDown,
} from "../coordination/situation.ts";
import { parseEndpoint } from "../core/endpoint.ts";
import { isAtLeast, knownFaults } from "../core/etcd-version.ts";
import { type Member, memberLabel, removedMeanwhile } from "../core/member.ts";
import { afterStopping } from "../core/quorum.ts";
import { requestUpdate } from "../etcd/membership.ts";
import type { Route } from "../net/route.ts";
import { scope } from "../sys/time.ts";
import { clashWith, isNewcomer } from "./newcomer.ts";

const DIAL_MS = 2000;

export interface UpdateRequest {
  peerUrls: string[];
  /** The member is known to be reachable there, so quorum need not survive its loss. */
  force: boolean;
}

/** New URLs may be wrong, so the member counts as lost from the moment of the change. */
export function planUpdate(
  { members }: Situation,
  turn: Turn,
  target: SeenMember,
  { peerUrls, force }: UpdateRequest,
): Obstacle | { step: "done" | "reserve" | "update" } {
  const label = memberLabel(target);
  if (isNewcomer(target, { name: target.name, peerUrls })) return { step: "done" };
  const others = members.filter((member) => member !== target);
  const clash = others.map((other) => clashWith(other, { name: "", peerUrls })).find(Boolean);
  if (clash) return refuse(`${clash}; choose another`);
  if (target.learner) {
    // Every member applies the change by its own code, so one that does not say its version may have the fault.
    const risk = members.filter(({ started }) => started).map((member) =>
      !member.status
        ? `${memberLabel(member)} gives no version`
        : isAtLeast(member.status.version, "3.5")
        ? knownFaults(member.status.version, "update")?.message
        : "etcd 3.4 has no release that is known not to"
    ).find(Boolean);
    const remedy = `remove it with "quorate member remove ${target.id}", and add it again at the new address`;
    return risk
      ? refuse(`${label} is a learner, which the change may promote (${risk}); ${remedy}`)
      : { step: "update" };
  }
  if (turn.state === "taken" && turn.memberId !== target.id) {
    return { step: "wait", kind: "refused", why: turn.refusal };
  }
  const { safe, up, needed } = afterStopping(members, target.id);
  if (!safe && others.some(({ learner }) => !learner) && !force) {
    const down = describeDown(votersDown(others));
    const risk = `if ${label} cannot be reached there, ${up} of the ${needed} voters that quorum needs remain`;
    return refuse(`${risk}${down && ` (${down})`}; --force accepts that`, { doubtful: down !== "" });
  }
  return (turn.state === "taken" ? undefined : planTurn(turn, force)) ?? { step: "update" };
}

/** One whose listed URL is wrong stays up on the connections that it has. Nobody, if no peer port can be seen from here. */
async function deafMembers(members: Member[], route: Route, signal: AbortSignal): Promise<Member[]> {
  using wait = scope(signal, DIAL_MS);
  const dial = async (url: string): Promise<void> =>
    (await route.stream(parseEndpoint(url).address, wait.signal)).close();
  const hears = await Promise.all(
    members.map(({ peerUrls }) => Promise.any(peerUrls.map(dial)).then(() => true, () => false)),
  );
  return hears.includes(true) ? members.filter((_, index) => !hears[index]) : [];
}

/** Returns the member once the list has its new peer URLs. */
export async function updateMember(operation: Operation, member: Member, request: UpdateRequest): Promise<Member> {
  const { cluster, dryRun, log } = operation;
  const { peerUrls } = request;
  const what = `the peer URLs of ${memberLabel(member)} to ${peerUrls.join(",")}`;
  await using claimant = new Claimant(cluster, { member, operation: "member update" }, operation);
  return await operation.repeat<Member>(async (view) => {
    const target = view.members.find(({ id }) => id === member.id);
    if (!target) throw removedMeanwhile(member);
    const lost = request.force ? [] : await deafMembers(view.members, cluster.access.route, claimant.signal);
    const members = view.members.map((each) =>
      each !== target && lost.includes(each) ? { ...each, up: false, problem: "its peer URL does not answer" } : each
    );
    const plan = planUpdate({ ...view, members }, await claimant.readTurn(view, claimant.signal), target, request);
    if (plan.step === "refuse" || plan.step === "wait") operation.stopAt(plan);
    if (plan.step === "done") {
      log.info(
        operation.steps.has("update") ? `changed ${what}` : `${memberLabel(member)} has those peer URLs already`,
      );
      return target;
    }
    if (dryRun) {
      operation.did("update", `would change ${what}`);
      return { ...target, peerUrls };
    }
    if (plan.step === "reserve") await claimant.reserve(view, claimant.signal);
    else {
      await operation.send(view, {
        step: "update",
        what: `the change of ${what}`,
        avoidId: member.id,
        passing: ["Peer URLs already exists", "member not found"],
        call: (client, call) => requestUpdate(client, { id: member.id, peerUrls }, call),
      }, claimant.signal);
    }
    return AGAIN;
  }, { signal: claimant.signal });
}
