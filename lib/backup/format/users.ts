// etcd's three buckets with users, roles, and whether authentication is on.
import { Buffer } from "node:buffer";
import { type AuthVersion, authVersionOf } from "../../etcd/auth.ts";
import { type BoltReader, malformed } from "./bolt.ts";
import type { Pair } from "./bolt-writer.ts";

const AUTH_BUCKETS = ["auth", "authRoles", "authUsers"] as const;

export type Users = Record<typeof AUTH_BUCKETS[number], Pair[]>;

export async function readUsers(reader: BoltReader): Promise<Users> {
  const users: Users = { auth: [], authRoles: [], authUsers: [] };
  for (const name of AUTH_BUCKETS) users[name] = (await Array.fromAsync(reader.leaves(name))).flat();
  return users;
}

export function versionOfUsers({ auth }: Pick<Users, "auth">): AuthVersion {
  const valueOf = (name: string): Buffer | undefined => auth.find(({ key }) => key.toString() === name)?.value;
  const revision = valueOf("authRevision");
  // etcd gives a database that has none the revision 1.
  return authVersionOf(
    revision?.length === 8 ? Number(revision.readBigUInt64BE()) : 1,
    valueOf("authEnabled")?.[0] === 1,
  );
}

/** JSON: for each bucket, a list of its keys and values in base64. */
export function encodeUsers(users: Users): Buffer {
  const listOf = (pairs: Pair[]): string[][] =>
    pairs.map(({ key, value }) => [key.toString("base64"), value.toString("base64")]);
  return Buffer.from(JSON.stringify(Object.fromEntries(AUTH_BUCKETS.map((name) => [name, listOf(users[name])]))));
}

export function decodeUsers(bytes: Buffer): Users {
  try {
    const lists: Record<string, string[][]> = JSON.parse(bytes.toString());
    const pairOf = ([key, value]: string[]): Pair => ({
      key: Buffer.from(key, "base64"),
      value: Buffer.from(value, "base64"),
    });
    return Object.fromEntries(AUTH_BUCKETS.map((name) => [name, lists[name].map(pairOf)])) as Users;
  } catch {
    throw malformed();
  }
}
