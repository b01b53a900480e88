// When a change of the CA moves on to its next phase.
import { QuorateError } from "../../core/errors.ts";
import { type Member, memberLabel } from "../../core/member.ts";
import { voterCount } from "../../core/quorum.ts";
import { printable } from "../../core/text.ts";
import type { Signer } from "../../net/x509.ts";
import type { IssuedClient } from "../../inspect/issued-clients.ts";
import { type Authority, isRotating } from "./authority.ts";

/** A run this soon after a rotation is taken for its rerun. */
const RERUN_MS = 86_400_000;

export const TWO_VOTERS =
  "with 2 voters, the cluster serves nobody during each restart; give --allow-outage to accept that";

const CLIENTS_NEED = { reissue: "does not trust the new CA", drop: "still has a certificate from the old CA" };

export type RotationPhase = "trust" | "reissue" | "drop";

/** From a node's entry in etcd. */
type NodeProgress = { name: string; memberId?: string; generation: number; keepsFiles?: string };

/** Where the next CA comes from. With neither, the nodes make it, unless the present one is the operator's. */
export interface NextCa {
  signer?: Signer;
  selfSigned?: boolean;
}

export interface RotationOptions extends NextCa {
  again: boolean;
  allowOutage: boolean;
  /** Lock out the clients that were not reissued, and do not wait for nodes that have no etcd. */
  force: boolean;
  /** The clients with given files are ready for this phase. */
  clientsReady?: RotationPhase;
}

/** A client that trusts only the company's root would refuse the members under a CA of the nodes' own. */
export function refuseLeavingCa({ ca }: Authority, { signer, selfSigned }: NextCa): void {
  if (ca.chain === undefined || signer || selfSigned) return;
  const remedy = "give its successor as --signing-cert and --signing-key, or --self-signed for one that the nodes make";
  throw new QuorateError("refused", `this needs a new CA, and the present one is your own; ${remedy}`);
}

/** For a change of the token, which gives up the CA that the old one opens. */
export function requireFreshCa(authority: Authority, next: NextCa): void {
  refuseLeavingCa(authority, next);
  if (!next.signer || (!authority.given && next.signer.key !== authority.ca.key)) return;
  const why = authority.given
    ? "is for nodes that sign their own certificates"
    : "is the present CA's, which the old token opens";
  throw new QuorateError("refused", `--signing-key ${why}`);
}

export function nodesBehind(
  members: Member[],
  entries: NodeProgress[],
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

export interface RotationFacts {
  authority: Authority;
  members: Member[];
  entries: NodeProgress[];
  /** Says which voters are down, if any is. */
  down?: string;
  /** This run has found a change that had begun. */
  underWay: boolean;
  nowMs: number;
}

export type RotationStep =
  | { step: "done" | "accept-outage" }
  | { step: "refuse" | "wait"; why: string }
  | { step: "begin"; phase: RotationPhase };

export function decideRotation(facts: RotationFacts, options: RotationOptions): RotationStep {
  const { authority, members, down } = facts;
  const phase = nextPhase(facts, options);
  const unable = phase === "trust" && authority.given ? whyNotLeaveFiles(facts) : undefined;
  if (unable) return { step: "refuse", why: unable };
  const target = isRotating(authority) ? authority.next ?? authority.ca : undefined;
  if (options.signer && target && target.cert !== options.signer.cert) {
    return { step: "refuse", why: "a change to another CA is under way; first finish that, without --signing-cert" };
  }
  if (phase === "trust" && options.signer && options.signer.key === authority.ca.key) {
    return { step: "refuse", why: "--signing-key is the key of the present CA; a new CA needs a new key" };
  }
  const behind = nodesBehind(members, facts.entries, authority.generation);
  if (voterCount(members) === 2) {
    // A voter may have gone since the phase began.
    const stuck = behind.members.length > 0 && !authority.outageAccepted;
    if ((phase || stuck) && !options.allowOutage) {
      return { step: "refuse", why: TWO_VOTERS };
    }
    if (stuck) return { step: "accept-outage" };
  }
  const awaited = [...behind.members, ...options.force ? [] : behind.proxies];
  if (awaited.length > 0) {
    const hint = behind.members.length === 0 ? " (--force goes on without nodes that have no etcd)" : "";
    return { step: "wait", why: `for ${awaited.join(", ")} to finish this phase${hint}` };
  }
  if (down) return { step: "wait", why: down };
  if (authority.given && phase && phase !== "trust" && options.clientsReady !== phase) {
    const why = `the phase "${phase}" would lock out every client that ${CLIENTS_NEED[phase]}`;
    const remedy = `"quorate cert issue" writes the files; once all have them, give --clients-ready ${phase}`;
    return { step: "refuse", why: `${why}, and quorate does not know those that it has not issued; ${remedy}` };
  }
  return phase ? { step: "begin", phase } : { step: "done" };
}

function whyNotLeaveFiles({ members, entries }: RotationFacts): string | undefined {
  const unmanaged = members.filter(({ id }) => !entries.some(({ memberId }) => memberId === id));
  if (unmanaged.length > 0) {
    return `no node runs ${unmanaged.map(memberLabel).join(", ")}; take every member over first`;
  }
  const bound = entries.find(({ keepsFiles }) => keepsFiles);
  return bound && printable(`${bound.name} cannot move to the nodes' own CA, since ${bound.keepsFiles}`);
}

function nextPhase(
  { authority, underWay, nowMs }: RotationFacts,
  { again, signer }: RotationOptions,
): RotationPhase | undefined {
  if (authority.next) return "reissue";
  if (authority.previous) return "drop";
  const isRerun = signer
    ? signer.cert === authority.ca.cert
    : !again && nowMs - (authority.rotatedAtMs ?? -Infinity) < RERUN_MS;
  return underWay || isRerun ? undefined : "trust";
}

/** `fresh` is the new CA, which only the first phase needs. */
export function enterPhase(phase: RotationPhase, authority: Authority, fresh: Signer, nowMs: number): Authority {
  const { next, previous: _, previousChain: _chain, ...rest } = authority;
  if (phase === "trust") return { ...rest, next: fresh };
  return phase === "reissue"
    ? { ...rest, ca: next!, previous: rest.ca.cert, previousChain: rest.ca.chain }
    : { ...rest, given: undefined, rotatedAtMs: nowMs };
}

/**
 * Those that the next phase would lock out. `newCa` is the SHA-256 of the CA that the change leads to. One whose hook
 * fails may have newer files than its entry says.
 */
export function clientsInTheWay(
  authority: Authority,
  newCa: string,
  clients: IssuedClient[],
  nowMs: number,
): IssuedClient[] {
  return clients.filter(({ untilMs, trusts, issuer, problem }) =>
    (untilMs > nowMs || problem !== undefined) && isRotating(authority) &&
    (authority.next ? !trusts.includes(newCa) : issuer !== newCa)
  );
}

/** Its machine's timer brings it through a change, with no operator. */
export function followsByItself({ renewal, problem }: IssuedClient): boolean {
  return renewal === "loaded" && problem === undefined;
}
