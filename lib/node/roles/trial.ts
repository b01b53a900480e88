// One trial, with a way back, for new settings and for a new etcd program.
import { messageOf, QuorateError } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import { clusterVersionOf } from "../../inspect/status.ts";
import { onAbort, scope } from "../../sys/time.ts";
import type { LocalNode } from "../local/local-node.ts";
import { lookChecked } from "../peers/survey.ts";
import { type ChangeFacts, decideAfterFailure, decideChange } from "../rules/change.ts";
import { childKeyOf } from "../rules/child.ts";
import { type ChangeOutcome, type ChangeRequest, transitions, withChange } from "../rules/state.ts";
import type { StoreWriter } from "../state/writer.ts";
import type { Session } from "./session.ts";

/** Whatever must come before the child is stopped: a snapshot, and the member's turn. */
export type TakeTurn = (request: ChangeRequest, signal: AbortSignal) => Promise<void>;

export function failureOf(error: unknown): ChangeOutcome {
  return { kind: error instanceof QuorateError ? error.kind : "failed", message: messageOf(error) };
}

function savedWith({ state, secrets }: StoreWriter, change: ChangeRequest): ReturnType<typeof withChange> {
  return withChange({ flags: state.flags, secrets }, change);
}

/** The secrets go first, since a crash between the two writes leaves the change to be ended again. */
async function saveChange(writer: StoreWriter, change: ChangeRequest, outcome: ChangeOutcome): Promise<void> {
  const { flags, secrets } = savedWith(writer, change);
  await writer.saveSecrets(secrets);
  await writer.apply(transitions.endChange(change.id, outcome, flags));
}

/** Says whether there was a request to act on. The session and the child then follow the state by themselves. */
export async function carryOutRequest(
  session: Session,
  condition: ChangeFacts["condition"],
  signal: AbortSignal,
  takeTurn?: TakeTurn,
): Promise<boolean> {
  const { node, node: { writer, state: { request } }, ending } = session;
  if (!request || ending.aborted) return false;
  using wanted = scope(signal);
  onAbort(wanted.signal, onAbort(ending, () => wanted.abort(ending.reason)));
  const forget = writer.onChange(() => {
    if (node.state.request?.id !== request.id) wanted.abort(new QuorateError("failed", "the request was taken back"));
  });
  try {
    const next = savedWith(writer, request);
    const { role } = node.settings;
    const changesRole = request.settings !== undefined && (await session.parse(next.flags)).role !== role;
    const changesChild = childKeyOf(next) !== childKeyOf(node.configuration);
    const plan = decideChange({ request, role, changesRole, changesChild, condition });
    if (plan.step === "wait") return false;
    if (plan.step === "refuse") throw new QuorateError("refused", plan.why);
    if (plan.step === "try" && plan.takesTurn) await takeTurn!(request, wanted.signal);
    wanted.signal.throwIfAborted();
    await (plan.step === "save"
      ? saveChange(writer, request, { message: "the node starts on its new settings" })
      : writer.apply(transitions.beginTrial({ change: request, restartsChild: plan.restartsChild })));
    if (request.newProcess) session.exitForNewUnit();
  } catch (error) {
    // A request outlasts the child and the session.
    if (!ending.aborted && !signal.aborted) {
      await writer.applyAnyway(transitions.endChange(request.id, failureOf(error)));
    }
  } finally {
    forget();
  }
  return true;
}

/** For a node that serves again, on the new or on the old. `etcdVersion` is that of its etcd. */
export async function concludeTrial({ node, ending }: Session, etcdVersion?: string): Promise<void> {
  const { writer, state: { trial } } = node;
  if (!trial || ending.aborted) return;
  const { change, change: { id, program }, failure } = trial;
  if (!failure) return await saveChange(writer, change, { message: "it serves" });
  const back = program ? `the member is back on etcd ${etcdVersion}` : "the node is back on its earlier settings";
  const message = `${subjectOf(change)} did not serve: ${failure.message}; ${back}`;
  await writer.apply(transitions.endChange(id, { kind: failure.kind ?? "failed", message }));
}

/** Says whether the saved settings are to be started now. Only with `cluster` is its version asked for. */
export async function failTrial(
  writer: StoreWriter,
  failure: ChangeOutcome,
  cluster?: { node: LocalNode; signal: AbortSignal },
): Promise<boolean> {
  const { trial, etcdVersion } = writer.state;
  if (!trial) return false;
  const { change } = trial;
  const clusterVersion = cluster && change.program ? await askClusterVersion(cluster.node, cluster.signal) : undefined;
  if (cluster?.signal.aborted || writer.state.trial !== trial) return true;
  const verdict = decideAfterFailure({ trial, oldVersion: etcdVersion, clusterVersion });
  if (verdict === "go-back") {
    writer.log.error(`${subjectOf(change)} did not serve: ${failure.message}; going back to what ran before`);
    await writer.apply(transitions.failTrial(failure));
    return true;
  }
  const why = verdict === "keep-new"
    ? `the cluster's version is ${clusterVersion} now, so the old one cannot come back`
    : "what ran before fails too";
  const outcome: ChangeOutcome = {
    kind: "failed",
    message: `${subjectOf(change)} did not serve, and ${why}: ${failure.message}`,
  };
  // Or the next start would take the node's copy of the old one.
  if (verdict === "keep-new") await writer.apply(transitions.recordVersion(undefined));
  await (verdict === "keep-new"
    ? saveChange(writer, change, outcome)
    : writer.apply(transitions.endChange(change.id, outcome)));
  return false;
}

function subjectOf({ program }: ChangeRequest): string {
  return program ? quote(program) : "the new settings";
}

async function askClusterVersion(node: LocalNode, signal: AbortSignal): Promise<string | undefined> {
  try {
    using cluster = node.connect(signal);
    const { view, localView } = await lookChecked(cluster);
    const seen = view ?? localView;
    return seen && await clusterVersionOf(seen, { signal, remainingMs: Infinity });
  } catch {
    return undefined;
  }
}
