// The rights of a client that shares a cluster, and the changes of etcd's users that give them.
import { HOLD_KEY, PROXIES_PREFIX, RESERVATION_KEY } from "../../coordination/records.ts";
import { QuorateError } from "../../core/errors.ts";
import { printable, quote } from "../../core/text.ts";
import { COMPACT_KEY } from "../../etcd/kv.ts";
import { type AuthChange, type Grant, ROOT } from "../../etcd/users.ts";
import { hasNoCn, type IssuedClient } from "../../inspect/issued-clients.ts";
import type { Authority } from "./authority.ts";
import { incarnationOf, isRemoved } from "./clients.ts";

export const CLIENT_KINDS = ["kubernetes", "patroni", "proxy"] as const;
export type ClientKind = typeof CLIENT_KINDS[number];

export const MAX_TENANTS = 1000;
/** Each is a change of its own, and the proxies hold their clients meanwhile. */
const MAX_PREFIXES = 32;
const MAX_PREFIX_LENGTH = 256;
const OUR_KEYS = "/quorate/";

/** The name says which incarnation it is for, so that one from before a removal is known after a reset too. */
export function tenantRole(name: string, incarnation: number): string {
  return `quorate/${name}${incarnation > 0 ? `/${incarnation + 1}` : ""}`;
}

export function tenantOfRole(role: string): { name: string; incarnation: number } | undefined {
  const [, name, number = 1] = /^quorate\/([^/]+)(?:\/(\d+))?$/.exec(role) ?? [];
  return name === undefined ? undefined : { name, incarnation: Number(number) - 1 };
}

/** It gets its last slash, without which /pg1 would cover /pg10 too. */
export function parseClientPrefix(text: string): string {
  const prefix = text.endsWith("/") ? text : `${text}/`;
  if (text === "" || text.length > MAX_PREFIX_LENGTH || printable(text) !== text) {
    throw new QuorateError(
      "usage",
      `${quote(text)} is no prefix; give up to ${MAX_PREFIX_LENGTH} characters, like /app/`,
    );
  }
  if (overlap(prefix, OUR_KEYS)) {
    throw new QuorateError(
      "usage",
      `${quote(prefix)} covers keys of quorate's own, under ${OUR_KEYS}; give a narrower one`,
    );
  }
  return prefix;
}

function overlap(one: string, other: string): boolean {
  return one.startsWith(other) || other.startsWith(one);
}

export interface TenantWish {
  name: string;
  kind?: ClientKind;
  prefixes: string[];
  readOnly: boolean;
}

export function prefixesFor({ name, kind, prefixes }: TenantWish): string[] {
  if (prefixes.length > 0 || kind === "proxy") return [...new Set(prefixes)];
  return [
    kind === "kubernetes" ? "/registry/" : parseClientPrefix(kind === "patroni" ? `/service/${name}` : `/${name}`),
  ];
}

export function grantsFor(wish: TenantWish): Grant[] {
  const [{ kind, readOnly }, prefixes] = [wish, prefixesFor(wish)];
  const refuse = (why: string): never => {
    throw new QuorateError("usage", why);
  };
  if (prefixes.length > MAX_PREFIXES) refuse(`a client may have ${MAX_PREFIXES} prefixes`);
  if (kind && readOnly) refuse(`--for ${kind} has to write; leave out --read-only`);
  if (kind && prefixes.length > (kind === "proxy" ? 0 : 1)) {
    refuse(`--for ${kind} takes ${kind === "proxy" ? "no" : "one"} --prefix`);
  }
  if (kind && prefixes.some((prefix) => !/^(\/[^/]+)+\/$/.test(prefix))) {
    refuse(`--for ${kind} needs a --prefix like /a/ or /a/b/`);
  }
  const reads = (key: string): Grant => ({ key, prefix: false, writes: false });
  const more: Record<ClientKind, Grant[]> = {
    // The nodes compact. Whoever may write this key could have them drop everybody's history.
    kubernetes: [reads(COMPACT_KEY)],
    patroni: [],
    proxy: [...["health", RESERVATION_KEY, HOLD_KEY].map(reads), { key: PROXIES_PREFIX, prefix: true, writes: true }],
  };
  return [...prefixes.map((key) => ({ key, prefix: true, writes: !readOnly })), ...kind ? more[kind] : []];
}

/** Two that write to the same keys are usually a mistake. */
export function describeOverlap(grants: Grant[], others: { name: string; grants: Grant[] }[]): string | undefined {
  const written = (all: Grant[]): string[] =>
    all.filter(({ prefix, writes, key }) => prefix && writes && key !== PROXIES_PREFIX).map(({ key }) => key);
  for (const other of others) {
    const shared = written(other.grants).find((theirs) => written(grants).some((ours) => overlap(ours, theirs)));
    if (shared !== undefined) return `the client ${printable(other.name)} writes under ${quote(shared)} already`;
  }
}

export interface TenantFacts {
  /** Absent if there is no such role. */
  grants?: Grant[];
  /** Absent if there is no such user. */
  roles?: string[];
}

/** The role goes to the user last. So a user without it is unfinished, or somebody else's, and is made anew. */
export function planTenant(
  { user, role, password, grants }: { user: string; role: string; password?: string; grants: Grant[] },
  present: TenantFacts,
): AuthChange[] {
  const had = present.grants ?? [];
  const missing = grants.filter((grant) => !had.some((each) => sameKeys(each, grant) && each.writes === grant.writes));
  const extra = had.filter((each) => !grants.some((grant) => sameKeys(each, grant)));
  const changes: AuthChange[] = [
    ...present.grants ? [] : [{ do: "add-role" as const, role }],
    ...missing.map((grant) => ({ do: "grant" as const, role, grant })),
    ...extra.map((grant) => ({ do: "revoke" as const, role, grant })),
  ];
  if (present.roles?.includes(role)) return changes;
  if (present.roles) changes.push({ do: "delete-user", user });
  return [...changes, { do: "add-user", user, password }, { do: "give-role", user, role }];
}

function sameKeys(one: Grant, other: Grant): boolean {
  return one.key === other.key && one.prefix === other.prefix;
}

/** A rerun that forgets a flag must neither take a right away, nor let a reader write. */
export function describeOtherRights(name: string, had: Grant[], wanted: Grant[]): string | undefined {
  if (had.some((each) => !wanted.some((grant) => sameKeys(each, grant)))) {
    return `the client ${name} has rights that this line leaves out; give each --prefix again, or --force to take them away`;
  }
  const switched = had.find((each) => wanted.some((grant) => sameKeys(each, grant) && each.writes !== grant.writes));
  if (!switched) return undefined;
  return switched.writes
    ? `the client ${name} may write; leave out --read-only, or give --force to take that away`
    : `the client ${name} may only read; give --read-only again, or --force to let it write`;
}

/** `roles` are all in etcd, and `rolesOfUser` has those of the removed names that are users. */
export function planClearing(
  authority: Authority,
  { roles, rolesOfUser, entries }: { roles: string[]; rolesOfUser: Map<string, string[]>; entries: IssuedClient[] },
): AuthChange[] {
  const stale = roles.filter((role) => {
    const tenant = tenantOfRole(role);
    return tenant && isRemoved(authority, tenant);
  });
  const users = [...rolesOfUser].filter(([name, held]) => {
    if (name === ROOT || held.includes(tenantRole(name, incarnationOf(authority, name)))) return false;
    // A user that was made by hand goes with its certificates.
    const own = entries.filter((entry) => entry.name === name);
    return held.some((role) => stale.includes(role)) ||
      (own.length > 0 && own.every((each) => isRemoved(authority, each)));
  });
  return [
    ...users.map(([user]) => ({ do: "delete-user" as const, user })),
    ...stale.map((role) => ({ do: "delete-role" as const, role })),
  ];
}

export function planEnforcing(rootRoles: string[] | undefined): AuthChange[] {
  return [
    ...rootRoles ? [] : [{ do: "add-user" as const, user: ROOT }],
    ...rootRoles?.includes(ROOT) ? [] : [{ do: "give-role" as const, user: ROOT, role: ROOT }],
    { do: "enable" },
  ];
}

/** Those that etcd's authentication would turn away. A certificate with no name needs the password of `client add`. */
export function lockedOut(entries: IssuedClient[], users: string[], nowMs: number): IssuedClient[] {
  return entries.filter((entry) =>
    entry.untilMs > nowMs && !users.includes(entry.name) && (entry.name !== ROOT || hasNoCn(entry))
  );
}

export const UNENFORCEABLE = "on etcd 3.4, prefixes keep no client out of the others' keys; " +
  'upgrade etcd, and then run "quorate client enforce"';
