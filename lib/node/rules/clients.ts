// Which certificates of a client count, and what its removal revokes.
import { createHash } from "node:crypto";
import { QuorateError } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import type { IssuedClient, Stray } from "../../inspect/issued-clients.ts";
import type { Authority } from "./authority.ts";

/** etcd reads the whole list at each handshake. */
export const MAX_REMOVALS = 1000;
/** Tells our serial numbers from random ones. */
const SERIAL_MARK = "51c11e47";

type Removals = Pick<Authority, "removed">;

export function parseClientName(name: string): string {
  if (/^[\w.@:-]{1,64}$/.test(name)) return name;
  throw new QuorateError("usage", `${quote(name)} cannot name a client; use up to 64 letters, digits and _ . @ : -`);
}

/** How often that name has been removed. */
export function incarnationOf({ removed = [] }: Removals, name: string): number {
  return removed.filter((each) => each.name === name).length;
}

/**
 * All certificates of a client share one serial number, which is all that etcd compares. So a removal covers those of
 * every node and every renewal, with no record that an old backup or a missing quorum could lack.
 */
export function serialOf(name: string, incarnation: number): string {
  return SERIAL_MARK + createHash("sha256").update(`${incarnation} ${name}`).digest("hex").slice(0, 24);
}

export function isRandomSerial(serial: string): boolean {
  return !serial.toLowerCase().startsWith(SERIAL_MARK);
}

export function revokedSerials({ removed = [] }: Removals): string[] {
  return [...Map.groupBy(removed, ({ name }) => name)].flatMap(([name, all]) =>
    all.map((_, index) => serialOf(name, index))
  );
}

/** A certificate of an earlier release counts for as long as its name has never been removed. */
export function isOfClient(serial: string, name: string, incarnation: number): boolean {
  return isRandomSerial(serial) ? incarnation === 0 : serial.toLowerCase() === serialOf(name, incarnation);
}

export function isRemoved(
  authority: Removals,
  { name, incarnation = 0 }: { name: string; incarnation?: number },
): boolean {
  return incarnation < incarnationOf(authority, name);
}

export function strayOf({ incarnation, stray, issuer, untilMs }: IssuedClient): Stray | undefined {
  return incarnation === undefined ? { issuer, untilMs } : stray;
}

/** `trusts` are the SHA-256 of the members' CAs. */
export function isLiveStray({ issuer, untilMs }: Stray, trusts: string[], nowMs: number): boolean {
  return untilMs > nowMs && trusts.includes(issuer);
}

export function withoutClient(authority: Authority, name: string, strays: Stray[]): Authority {
  const { removed = [], tenants } = authority;
  if (removed.length >= MAX_REMOVALS) {
    const remedy = 'to cut this one off, delete its folder and run "quorate cert rotate-ca --force"';
    throw new QuorateError("refused", `a cluster can remove ${MAX_REMOVALS} clients; ${remedy}`);
  }
  return {
    ...authority,
    removed: [...removed, { name, strays }],
    tenants: tenants?.filter((each) => each.name !== name),
  };
}
