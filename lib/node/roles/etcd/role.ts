// A node with an etcd member.
import { isKind, messageOf } from "../../../core/errors.ts";
import type { LocalNode } from "../../local/local-node.ts";
import { misdatedCas } from "../../pki/authority.ts";
import { trustOf } from "../../rules/authority.ts";
import { joinsAfresh, judgeStartError } from "../../rules/child.ts";
import { GIVEN_FILE_FLAGS, mergeFlags } from "../../rules/flags.ts";
import { isOnProbation, TRIES_OF_RELEASE } from "../../rules/program.ts";
import { retireActions } from "../../rules/start-actions.ts";
import { transitions } from "../../rules/state.ts";
import { etcdArgs, etcdWorkingFolder, extraStopMs, runtimeVariables } from "../../settings/etcd-args.ts";
import type { Session } from "../session.ts";
import { type Prepared, supervise } from "../supervise.ts";
import { DamageTracker } from "./damage.ts";
import { findEtcdToRun, UnfitProgram } from "./program.ts";
import { MemberRounds } from "./rounds.ts";
import { askStartRule, followStartRule, performStart, StartRefused } from "./start.ts";
import { stopGently } from "./turn.ts";

export function runEtcdRole(session: Session): Promise<void> {
  const { node } = session;
  let rounds: MemberRounds | undefined;
  let [freshJoins, installedFails] = [0, false];
  const damage = new DamageTracker(node);
  return supervise(session, {
    name: "etcd",
    log: { passOn: (line, level) => (damage.read(line), session.passOn(line, level)) },
    async prepare(signal): Promise<Prepared | "again" | "later"> {
      const prepared = await prepare(node, damage, installedFails, signal);
      return typeof prepared === "string" ? prepared : { ...prepared, env: runtimeVariables(session.env) };
    },
    judge: (error) => judgeStartError(causeOf(error), node.mayServe),
    async watch(child, signal): Promise<void> {
      child.stopMs += extraStopMs(node.settings);
      using cluster = node.connect(signal);
      await (rounds = new MemberRounds(session, cluster, child.record!)).run(signal);
    },
    async stopGently(child): Promise<void> {
      if (rounds?.member?.up) await stopGently(node, rounds.member, () => child.stop());
    },
    blamesData: () => damage.foundDifference,
    async afterFailure(failure, exits): Promise<void> {
      installedFails = exits >= TRIES_OF_RELEASE && !damage.foundDifference;
      if (joinsAfresh(node.state, freshJoins) && await giveUpLearner(session)) freshJoins++;
      else if (damage.foundDifference || !isOnProbation(rounds?.etcd.etcdVersion, node.state, exits)) {
        await damage.judgeExit(failure, exits, session.ending);
      }
    },
  });
}

function causeOf(error: unknown): Parameters<typeof judgeStartError>[0] {
  if (error instanceof StartRefused) return "refusal";
  if (error instanceof UnfitProgram) return "program";
  return isKind(error, "usage") ? "usage" : "other";
}

async function prepare(
  node: LocalNode,
  damage: DamageTracker,
  installedFails: boolean,
  signal: AbortSignal,
): Promise<Prepared | "again" | "later"> {
  if (await dropGivenFiles(node)) return "again";
  const { decision, facts } = await askStartRule(node, damage.damage, signal);
  const joined = decision.step === "join"
    ? facts.clusters.find(({ clusterId }) => clusterId === decision.clusterId)
    : undefined;
  // Before a learner is added for it.
  const etcd = ["start", "found", "join"].includes(decision.step)
    ? await findEtcdToRun(node, { installedFails, members: joined?.members })
    : undefined;
  const bootstrap = await followStartRule(node, decision, facts, signal);
  if (typeof bootstrap === "string") return bootstrap;
  const { writer } = node;
  if (etcd!.heldBack) await writer.noteRepair("program", etcd!.heldBack);
  // The clock may have been set since they were signed.
  await node.renewCertificates();
  const redated = misdatedCas(node.authority!).length > 0;
  if (redated) {
    await writer.noteRepair(
      "clock",
      "the cluster's CA is not valid by this machine's clock, so etcd trusts it with other dates",
    );
  }
  const initialCheck = damage.beginRun(decision.step === "start", facts.clusters.length > 0, etcd!.version);
  return {
    program: etcd!.path,
    args: [...etcdArgs(node, etcd!.version, initialCheck), ...bootstrap],
    cwd: etcdWorkingFolder(node.store),
    etcdVersion: etcd!.version,
    trusts: trustOf(node.authority!),
    redated,
    heldBack: etcd!.heldBack,
  };
}

/** At the end of the move to the nodes' own CA. etcd is stopped, so the change of its settings costs no restart. */
async function dropGivenFiles({ authority, settings, state, store, writer, log }: LocalNode): Promise<boolean> {
  if (!settings.given || !authority || authority.given || !await store.hasData()) return false;
  log.info("the nodes sign their own certificates now, so --member-cert and the other given files are dropped");
  await writer.apply(transitions.saveFlags(mergeFlags(state.flags, [], GIVEN_FILE_FLAGS)));
  return true;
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
