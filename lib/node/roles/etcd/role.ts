// A node with an etcd member.
import { isKind, messageOf, QuorateError } from "../../../core/errors.ts";
import { describeSkip } from "../../../inspect/upgrade-checks.ts";
import type { LocalNode } from "../../local/local-node.ts";
import { etcdVersionOf } from "../../process/program.ts";
import { caDigest, trustedCas } from "../../rules/authority.ts";
import { joinsAfresh, judgeStartError } from "../../rules/child.ts";
import { retireActions } from "../../rules/start-actions.ts";
import { etcdArgs } from "../../settings/etcd-args.ts";
import type { Session } from "../session.ts";
import { type Prepared, supervise } from "../supervise.ts";
import { MemberRounds } from "./rounds.ts";
import { applyStartRule, performStart, StartRefused } from "./start.ts";
import { stopGently } from "./turn.ts";

/** The program is missing, or of a version that must not touch the data. */
class UnfitProgram extends QuorateError {}

export function runEtcdRole(session: Session): Promise<void> {
  const { node } = session;
  let rounds: MemberRounds | undefined;
  let freshJoins = 0;
  return supervise(session, {
    name: "etcd",
    log: { passOn: session.passOn },
    prepare: (signal) => prepare(node, signal),
    judge: (error) => judgeStartError(causeOf(error), node.mayServe),
    async watch(child, signal): Promise<void> {
      using cluster = node.connect(signal);
      await (rounds = new MemberRounds(session, cluster, child.record!)).run(signal);
    },
    async stopGently(child): Promise<void> {
      if (rounds?.member?.up) await stopGently(node, rounds.member, () => child.stop());
    },
    async afterFailure(): Promise<void> {
      if (joinsAfresh(node.state, freshJoins) && await giveUpLearner(session)) freshJoins++;
    },
  });
}

function causeOf(error: unknown): Parameters<typeof judgeStartError>[0] {
  if (error instanceof StartRefused) return "refusal";
  if (error instanceof UnfitProgram) return "program";
  return isKind(error, "usage") ? "usage" : "other";
}

async function prepare(node: LocalNode, signal: AbortSignal): Promise<Prepared | "again" | "later"> {
  const bootstrap = await applyStartRule(node, signal);
  if (typeof bootstrap === "string") return bootstrap;
  const { store, settings, settings: { program }, state: { etcdVersion } } = node;
  const version = await etcdVersionOf(program, store)
    .catch((cause) => Promise.reject(new UnfitProgram("failed", messageOf(cause), { cause })));
  const skip = etcdVersion && describeSkip(etcdVersion, version);
  if (skip) throw new UnfitProgram("failed", skip);
  const args = [...etcdArgs(settings, store, version), ...bootstrap];
  return { program, args, etcdVersion: version, trusts: trustedCas(node.authority!).map(caDigest) };
}

async function giveUpLearner({ node, ending }: Session): Promise<boolean> {
  try {
    const id = (await node.store.dataOwner())?.memberId;
    using cluster = node.connect(ending);
    const learner = (await cluster.open()).members.find((member) => member.id === id && member.learner);
    if (learner) await performStart(node, retireActions(learner), ending);
    return learner !== undefined;
  } catch (error) {
    if (!ending.aborted) node.log.warn(`cannot join afresh: ${messageOf(error)}`);
    return false;
  }
}
