import { AGAIN, type Cluster } from "../cluster/cluster.ts";
import type { ClusterView, ListedView } from "../cluster/view.ts";
import { Claimant } from "../coordination/claimant.ts";
import type { Operation } from "../coordination/operation.ts";
import type { SeenMember, Turn } from "../coordination/situation.ts";
import { isKind, messageOf, QuorateError } from "../core/errors.ts";
import { memberLabel } from "../core/member.ts";
import { voterCount } from "../core/quorum.ts";
import { quote } from "../core/text.ts";
import { etcdSaid } from "../etcd/errors.ts";
import { requestAddition } from "../etcd/membership.ts";
import { prepareEnvFile } from "./env-file.ts";
import { type Assignments, assignmentsFor, isNewcomer, type Newcomer, parseName } from "./newcomer.ts";
import { type AdditionRequest, planAdd } from "./plan-add.ts";

export interface Addition {
  /** Absent in a dry run that would add it. */
  member?: SeenMember;
  assignments: Assignments;
}

// A new ID is made from the URLs and the current second, so one that was just removed can come up again.
const PASSING = ["Peer URLs already exists", "member ID already exist", "too many learner", "member not found"];

/** Finds mistakes in the name and the environment file before anything is asked of the cluster. */
export async function readNewcomer(name: string, flags: { peerUrls: string[]; envFile?: string }): Promise<Newcomer> {
  const newcomer = { name: parseName(name), peerUrls: flags.peerUrls };
  if (flags.envFile !== undefined) await prepareEnvFile(flags.envFile, assignmentsFor(newcomer, []));
  return newcomer;
}

/** Returns once the newcomer is in the list. */
export async function addMember(operation: Operation, wanted: AdditionRequest): Promise<Addition> {
  // A dry run cannot put the question, so it goes by etcd's default.
  const request = { ...wanted, maxLearners: operation.dryRun ? 1 : Infinity };
  const { cluster, log } = operation;
  const withoutQuorum = async (): Promise<Addition | undefined> =>
    request.voter ? await findAwaitedVoter(cluster, request) : undefined;
  const pursue = async (): Promise<Addition | "release"> => {
    const claim = { member: { name: request.name }, operation: "member add --voter" };
    await using claimant = new Claimant(cluster, claim, operation);
    const options = { signal: claimant.signal, withoutQuorum };
    return await operation.repeat(
      (view) => takeStep(operation, view, request, request.voter ? claimant : undefined),
      options,
    );
  };
  let outcome = await pursue();
  while (outcome === "release") {
    outcome = await operation.repeat((view) => takeStep(operation, view, request), { withoutQuorum });
  }
  const { member } = outcome;
  if (member) {
    const role = `${member.learner ? "the learner" : "the voter"} ${memberLabel({ ...member, name: request.name })}`;
    log.info(operation.steps.has("add") ? `added ${role}` : `${role} is in the list already`);
    if (member.started && !member.learner && !member.up) {
      const remedy = `if that is lost, use "quorate member replace ${member.id}"`;
      log.warn(`${memberLabel(member)} has run before, and must start only with its own data folder; ${remedy}`);
    }
  }
  return outcome;
}

async function takeStep(
  operation: Operation,
  view: ListedView,
  request: AdditionRequest,
  claimant?: Claimant,
): Promise<Addition | "release" | typeof AGAIN> {
  const turn: Turn = await claimant?.readTurn(view, claimant.signal) ?? { state: "ours", drained: false };
  const plan = planAdd(view, turn, request);
  if (plan.step === "refuse" || plan.step === "wait") operation.stopAt(plan);
  const assignments = assignmentsFor(request, view.members);
  if (plan.step === "done") return { member: plan.member, assignments };
  if (operation.dryRun) {
    if (plan.step === "reserve") operation.did("reserve", "would take the reservation");
    operation.did("add", `would add ${request.name} as a ${request.voter ? "voter" : "learner"}`);
    return { assignments };
  }
  if (plan.step === "reserve") {
    await claimant!.reserve(view, claimant!.signal);
    operation.steps.add("reserve");
    return AGAIN;
  }
  // Without quorum the reservation could not be released afterwards.
  if (plan.outage && claimant?.reservation) return "release";
  for (const risk of plan.risks) operation.once.warn(risk);
  await operation.send(view, {
    step: "add",
    what: `the addition of ${request.name}`,
    passing: PASSING,
    call: (client, call) =>
      requestAddition(client, { peerUrls: request.peerUrls, learner: !request.voter }, call).catch((error) => {
        if (etcdSaid(error, "too many learner")) {
          request.maxLearners = Math.max(1, view.members.length - voterCount(view.members));
        }
        throw error;
      }),
  }, claimant?.signal);
  return AGAIN;
}

/**
 * A cluster's second voter takes quorum away until it starts. The first one's own list is then the truth, since
 * nothing can be committed without both.
 */
export async function findAwaitedVoter(cluster: Cluster, newcomer: Newcomer): Promise<Addition | undefined> {
  const awaited = ({ members }: ClusterView): SeenMember | undefined =>
    voterCount(members) === 2
      ? members.find((member) => !member.learner && !member.started && isNewcomer(member, newcomer))
      : undefined;
  const enough = (view: ClusterView): boolean => view.quorum || awaited(view) !== undefined;
  const view = await cluster.openList({ listOnly: true, enough }).catch((error) => {
    if (!isKind(error, "unavailable")) throw error;
  });
  const member = view ? awaited(view) : undefined;
  if (!view || !member || view.members.some(({ name }) => name === newcomer.name)) return undefined;
  return { member, assignments: assignmentsFor(newcomer, view.members) };
}

export async function saveAssignments(
  operation: Operation,
  path: string | undefined,
  assignments: Assignments,
): Promise<void> {
  if (path === undefined) return;
  try {
    const write = await prepareEnvFile(path, assignments);
    if (!write) return;
    if (!operation.dryRun) await write();
    operation.did("env-file", `${operation.dryRun ? "would write" : "wrote"} ${quote(path)}`);
  } catch (cause) {
    throw new QuorateError("failed", messageOf(cause), { cause });
  }
}
