// A change of the CA. The command only moves the phase on in etcd; each node follows it by itself.
import { NotYet } from "../../cluster/cluster.ts";
import type { Operation } from "../../coordination/operation.ts";
import { describeDown, votersDown } from "../../coordination/situation.ts";
import { QuorateError } from "../../core/errors.ts";
import { plural, printable } from "../../core/text.ts";
import { issueCommand, type IssuedClient, readIssuedClients } from "../../inspect/issued-clients.ts";
import { isRotating } from "../rules/authority.ts";
import { isRemoved } from "../rules/clients.ts";
import {
  clientsInTheWay,
  decideRotation,
  enterPhase,
  followsByItself,
  refuseLeavingCa,
  type RotationOptions,
  type RotationPhase,
} from "../rules/rotation.ts";
import { fingerprintOf, newCa } from "./authority.ts";
import { type HeldAuthority, holdAuthority, requireUpgradedNodes, type Tokens } from "./held-authority.ts";

/** Even under `--force`, each timer gets a run. */
const FORCED_WAIT_MS = 90_000;

const PHASE_WORDS: Record<RotationPhase, string> = {
  trust: "trust a new CA beside the old one",
  reissue: "take certificates from the new CA",
  drop: "drop the old CA",
};

/** Gives the phases that this run began, once every node has finished the last. With `onlyResume` it begins no change. */
export async function rotateCa(
  operation: Operation,
  tokens: Tokens,
  options: RotationOptions & { onlyResume?: boolean },
): Promise<RotationPhase[]> {
  const { log, dryRun } = operation;
  const begun: RotationPhase[] = [];
  let underWay = options.onlyResume ?? false;
  await operation.repeat<void>(async (view) => {
    const held = await holdAuthority(operation, view, tokens);
    const { authority, entries, store } = held;
    underWay ||= isRotating(authority);
    const { members } = view;
    const down = describeDown(votersDown(members)) || undefined;
    const plan = decideRotation({ authority, members, entries, down, underWay, nowMs: Date.now() }, options);
    const outageAccepted = options.allowOutage;
    switch (plan.step) {
      case "done":
        return;
      case "refuse":
        throw new QuorateError("refused", plan.why);
      case "wait":
        return operation.stopAt({ step: "wait", kind: dryRun ? "refused" : "unavailable", why: plan.why });
      case "accept-outage":
        if (dryRun) {
          throw new QuorateError("refused", "the nodes have not finished this phase, and would restart for it");
        }
        return await store({ ...authority, outageAccepted });
    }
    if (options.signer) requireUpgradedNodes(operation, view, entries);
    if (plan.phase === "trust") refuseLeavingCa(authority, options);
    await awaitClients(held, options, operation);
    if (!begun.includes(plan.phase)) begun.push(plan.phase);
    log.info(`the nodes ${dryRun ? "would" : "will now"} ${PHASE_WORDS[plan.phase]}`);
    if (dryRun) return;
    return await store({
      ...enterPhase(plan.phase, authority, options.signer ?? await newCa(), Date.now()),
      outageAccepted,
    });
  });
  return begun;
}

/** It waits for those that a timer brings along, and refuses for the others. */
async function awaitClients(
  { authority, entries }: HeldAuthority,
  { force }: RotationOptions,
  operation: Operation,
): Promise<void> {
  const { cluster, signal, once, dryRun } = operation;
  const listed = (await readIssuedClients(cluster.anyClient(), signal)).filter((each) => !isRemoved(authority, each));
  const clients = clientsInTheWay(authority, fingerprintOf((authority.next ?? authority.ca).cert), listed, Date.now());
  if (clients.length === 0) return;
  const risk = (some: IssuedClient[]): string => `the next phase would lock out ${plural(some.length, "client")}`;
  const names = (some: IssuedClient[]): string =>
    printable(some.map(({ name, node }) => `${name} on ${node}`).join(", "));
  const isGone = ({ node }: IssuedClient): boolean => !entries.some(({ name }) => name === node);
  const stuck = clients.filter((each) => !followsByItself(each) || isGone(each));
  const coming = clients.filter((each) => !stuck.includes(each));
  const why = `for the timer to renew ${names(coming)}, as "quorate cert renew" does there`;
  if (force) {
    if (coming.length > 0 && !dryRun) {
      once.info(`waiting: ${why}`);
      operation.confirm("timers", new NotYet("unavailable", why), FORCED_WAIT_MS);
    }
    return once.warn(`forced: ${risk(clients)}: ${names(clients)}`);
  }
  if (stuck.length === 0) return operation.stopAt({ step: "wait", kind: dryRun ? "refused" : "unavailable", why });
  const commands = stuck.map((each) =>
    printable(
      isGone(each)
        ? `${each.name} on ${each.node}, which is gone`
        : `on ${each.node}${each.problem ? `, where ${each.problem}` : ""}: ${issueCommand(each)}`,
    )
  );
  const remedy = "issue each again, restart it, and run this again, for until then the old CA still gets in; " +
    "--force locks them out";
  const details = { clients: stuck.map(({ name, node, folder }) => ({ name, node, folder })) };
  throw new QuorateError("refused", `${risk(stuck)} (${commands.join("; ")}); ${remedy}`, { details });
}
