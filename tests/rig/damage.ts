// What disks and power cuts do to a stopped member's `member` folder.
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { existsSync, readdirSync, readFileSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";

/** A value that the cluster must hold, for the damage to hit. */
export const DAMAGE_TARGET = "amount=1000000;".repeat(200);

function rewrite(path: string, change: (bytes: Buffer) => void): void {
  const bytes = readFileSync(path);
  change(bytes);
  writeFileSync(path, bytes);
}

function logsOf(member: string): string[] {
  return readdirSync(join(member, "wal")).filter((name) => name.endsWith(".wal")).sort()
    .map((name) => join(member, "wal", name));
}

/** Changes one digit of that value, in every place where the file has it. */
export function changeDigit(path: string, digit: string): void {
  rewrite(path, (bytes) => {
    assert.ok(bytes.includes(DAMAGE_TARGET), `${path} holds the value`);
    for (let at; (at = bytes.indexOf(DAMAGE_TARGET)) >= 0;) bytes.write(digit, at + "amount=".length);
  });
}

type Damages = Record<string, (member: string) => void>;

/** Those that any data can suffer, and on which etcd does not start. */
export const FATAL_DAMAGES: Damages = {
  "an empty log": (member) => logsOf(member).forEach((path) => truncateSync(path)),
  "no log": (member) => logsOf(member).forEach((path) => rmSync(path)),
  "a database with no header": (member) => rewrite(join(member, "snap/db"), (bytes) => bytes.fill(0, 0, 8192)),
  "a database with zeroed pages": (member) => rewrite(join(member, "snap/db"), (bytes) => bytes.fill(0, 8192)),
};

export const DAMAGES: Damages = {
  "a changed byte in the log": (member) => changeDigit(logsOf(member).at(-1)!, "9"),
  "a changed byte in the database": (member) => changeDigit(join(member, "snap/db"), "9"),
  ...FATAL_DAMAGES,
};

/** The data folders that a node has moved aside. */
export function asideOf({ dir }: { dir: string }): string[] {
  return existsSync(join(dir, "aside")) ? readdirSync(join(dir, "aside")) : [];
}

/** A node heals only once a day. This lets a stopped one do so again. */
export function forgetRepairs(nodeDir: string): void {
  const path = join(nodeDir, "settings.json");
  writeFileSync(path, JSON.stringify({ ...JSON.parse(readFileSync(path, "utf8")), repairs: [] }));
}
