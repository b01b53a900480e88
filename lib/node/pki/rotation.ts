// A change of the CA. The command only moves the phase on in etcd; each node follows it by itself.
import { AGAIN, NotYet } from "../../cluster/cluster.ts";
import type { Operation } from "../../coordination/operation.ts";
import { describeDown, votersDown } from "../../coordination/situation.ts";
import { QuorateError } from "../../core/errors.ts";
import { commandLine } from "../../core/steps.ts";
import { plural, printable } from "../../core/text.ts";
import type { Authority } from "../rules/authority.ts";
import { decideRotation, enterPhase, type RotationOptions, type RotationPhase } from "../rules/rotation.ts";
import { CLIENT_FORMAT, CLIENTS_PREFIX, type IssuedClient, readEntries, readNodeEntries } from "../state/entries.ts";
import {
  fingerprintOf,
  newCa,
  openAuthority,
  readStoredAuthority,
  sealAuthority,
  storeAuthority,
} from "./authority.ts";
import { ephemeralTls } from "./leaves.ts";

const PHASE_WORDS: Record<RotationPhase, string> = {
  trust: "trust a new CA beside the old one",
  reissue: "take certificates from the new CA",
  drop: "drop the old CA",
};

/** Those that the next phase would lock out. */
export function clientsInTheWay(
  { ca, next, previous }: Authority,
  clients: IssuedClient[],
  nowMs: number,
): IssuedClient[] {
  return clients.filter(({ untilMs, trusts, issuer }) =>
    untilMs > nowMs &&
    (next ? !trusts.includes(fingerprintOf(next.cert)) : previous !== undefined && issuer !== fingerprintOf(ca.cert))
  );
}

/** Gives the phases that this run began, once every node has finished the last. */
export async function rotateCa(
  operation: Operation,
  token: string,
  options: RotationOptions,
): Promise<RotationPhase[]> {
  const { cluster, signal, log, dryRun } = operation;
  const begun: RotationPhase[] = [];
  let underWay = false;
  await operation.repeat<void>(async (view) => {
    const { sealed, revision } = await readStoredAuthority(cluster, signal);
    if (sealed === undefined) throw new NotYet("unavailable", "the nodes have not stored their CA in etcd");
    const authority = openAuthority(sealed, token, "etcd");
    // Or we would lock ourselves out.
    const { tls } = cluster.access;
    tls.current = await ephemeralTls(authority, tls.current);
    underWay ||= authority.next !== undefined || authority.previous !== undefined;
    const client = cluster.anyClient();
    const { members } = view;
    const entries = await readNodeEntries(client, view, signal);
    const down = describeDown(votersDown(members)) || undefined;
    const plan = decideRotation({ authority, members, entries, down, underWay, nowMs: Date.now() }, options);
    const store = async (changed: Authority): Promise<typeof AGAIN> => {
      const next = { ...changed, generation: authority.generation + 1, outageAccepted: options.allowOutage };
      await storeAuthority(cluster, { sealed: sealAuthority(next, token), revision }, signal);
      return AGAIN;
    };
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
        return await store(authority);
    }
    const clients = await readEntries(client, CLIENTS_PREFIX, CLIENT_FORMAT, signal);
    refuseLockOut(clientsInTheWay(authority, clients, Date.now()), options, operation);
    if (!begun.includes(plan.phase)) begun.push(plan.phase);
    log.info(`the nodes ${dryRun ? "would" : "will now"} ${PHASE_WORDS[plan.phase]}`);
    if (dryRun) return;
    return await store(enterPhase(plan.phase, authority, await newCa(), Date.now()));
  });
  return begun;
}

function refuseLockOut(clients: IssuedClient[], { force }: RotationOptions, { log }: Operation): void {
  if (clients.length === 0) return;
  const commands = clients.map(({ name, node, folder, flags }) =>
    `on ${printable(node)}: ${commandLine("quorate", "cert", "issue", name, "--out", folder, ...flags)}`
  );
  const risk = `the next phase would lock out ${plural(clients.length, "client")}`;
  if (force) return log.warn(`forced: ${risk}: ${clients.map(({ name }) => name).join(", ")}`);
  const remedy = "issue each again, restart it, and run this again; --force locks them out";
  const details = { clients: clients.map(({ name, node, folder }) => ({ name, node, folder })) };
  throw new QuorateError("refused", `${risk} (${commands.join("; ")}); ${remedy}`, { details });
}
