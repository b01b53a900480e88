// A change of the CA. The command only moves the phase on in etcd; each node follows it by itself.
import { AGAIN, NotYet } from "../../cluster/cluster.ts";
import type { Operation } from "../../coordination/operation.ts";
import { describeDown, votersDown } from "../../coordination/situation.ts";
import { QuorateError } from "../../core/errors.ts";
import { type Member, memberLabel } from "../../core/member.ts";
import { voterCount } from "../../core/quorum.ts";
import { commandLine } from "../../core/steps.ts";
import { plural, printable } from "../../core/text.ts";
import {
  CLIENT_FORMAT,
  CLIENTS_PREFIX,
  type IssuedClient,
  type NodeEntry,
  readEntries,
  readNodeEntries,
} from "../state/records.ts";
import {
  type Authority,
  fingerprintOf,
  newCa,
  openAuthority,
  readStoredAuthority,
  sealAuthority,
  storeAuthority,
} from "./authority.ts";
import { passingTls } from "./leaves.ts";

/** A run this soon after a rotation is taken for its rerun. */
const RERUN_MS = 86_400_000;

export type RotationPhase = "trust" | "reissue" | "drop";

const PHASE_WORDS: Record<RotationPhase, string> = {
  trust: "trust a new CA beside the old one",
  reissue: "take certificates from the new CA",
  drop: "drop the old CA",
};

export interface RotationOptions {
  again: boolean;
  allowOutage: boolean;
  /** Lock out the clients that were not reissued, and do not wait for nodes that have no etcd. */
  force: boolean;
}

export function nodesBehind(
  members: Member[],
  entries: NodeEntry[],
  generation: number,
): { members: string[]; proxies: string[] } {
  const isCurrent = ({ id }: Member): boolean =>
    entries.some((entry) => entry.memberId === id && entry.generation >= generation);
  return {
    members: members.filter((member) => !isCurrent(member)).map(memberLabel),
    proxies: entries.filter((entry) => !entry.memberId && entry.generation < generation).map(({ name }) =>
      printable(name)
    ),
  };
}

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

async function enter(phase: RotationPhase, authority: Authority): Promise<Authority> {
  const { next, previous: _, ...rest } = authority;
  if (phase === "trust") return { ...rest, next: await newCa() };
  return phase === "reissue" ? { ...rest, ca: next!, previous: rest.ca.cert } : { ...rest, rotatedAtMs: Date.now() };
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
    tls.current = await passingTls(authority, tls.current);
    const recent = !options.again && Date.now() - (authority.rotatedAtMs ?? -Infinity) < RERUN_MS;
    const phase = authority.next ? "reissue" : authority.previous ? "drop" : underWay || recent ? undefined : "trust";
    underWay ||= phase !== "trust";
    const client = cluster.anyClient();
    const behind = nodesBehind(view.members, await readNodeEntries(client, view, signal), authority.generation);
    const store = async (changed: Authority): Promise<typeof AGAIN> => {
      const next = { ...changed, generation: authority.generation + 1, outageAccepted: options.allowOutage };
      await storeAuthority(cluster, { sealed: sealAuthority(next, token), revision }, signal);
      return AGAIN;
    };
    if (voterCount(view.members) === 2) {
      // A voter may have gone since the phase began.
      const stuck = behind.members.length > 0 && !authority.outageAccepted;
      if ((phase || stuck) && !options.allowOutage) {
        throw new QuorateError(
          "refused",
          "with 2 voters, the cluster serves nobody during each restart; give --allow-outage to accept that",
        );
      }
      if (stuck && !dryRun) return await store(authority);
    }
    const awaited = [...behind.members, ...options.force ? [] : behind.proxies];
    const down = describeDown(votersDown(view.members));
    if (awaited.length > 0 || down) {
      const hint = behind.members.length === 0 ? " (--force goes on without nodes that have no etcd)" : "";
      const why = awaited.length > 0 ? `for ${awaited.join(", ")} to finish this phase${hint}` : down;
      return operation.stopAt({ step: "wait", kind: dryRun ? "refused" : "unavailable", why });
    }
    if (!phase) return;
    refuseLockOut(
      clientsInTheWay(authority, await readEntries(client, CLIENTS_PREFIX, CLIENT_FORMAT, signal), Date.now()),
      options,
      operation,
    );
    if (!begun.includes(phase)) begun.push(phase);
    log.info(`the nodes ${dryRun ? "would" : "will now"} ${PHASE_WORDS[phase]}`);
    if (dryRun) return;
    return await store(await enter(phase, authority));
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
