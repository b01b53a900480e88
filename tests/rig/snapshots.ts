// Helpers for the tests of backups.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { connect, createServer, type Socket } from "node:net";
import { basename, dirname, join } from "node:path";
import type { Cluster } from "./cluster.ts";
import type { Member } from "./member.ts";
import type { Result, RunOptions } from "./process.ts";
import { quorate } from "./quorate.ts";

/** Runs `quorate snapshot … --json`, which must exit with this code. */
export async function snapshot(args: string[], code = 0, options?: RunOptions): Promise<Result> {
  const result = await quorate(["snapshot", ...args, "--json"], options);
  assert.equal(result.code, code, `snapshot ${args.join(" ")}: ${result.stdout}${result.stderr}`);
  return result;
}

/** Every entry, hidden ones too, with its content's hash. */
export function fingerprint(folder: string): Record<string, string> {
  return Object.fromEntries(
    readdirSync(folder).map((
      name,
    ) => [name, createHash("sha256").update(readFileSync(join(folder, name))).digest("hex")]),
  );
}

export function recordPath(place: string): string {
  return join(dirname(place), `.${basename(place)}.json`);
}

/** Copies a saved snapshot and its record into `folder`, as if it had been saved at another time, or by another. */
export function plant(place: string, folder: string, seconds: number, changes: object = {}): string {
  const record = { ...JSON.parse(Deno.readTextFileSync(recordPath(place))), ...changes };
  const name = `${record.base}-${record.node}-${seconds}`;
  const copy = join(folder, name);
  Deno.mkdirSync(folder, { recursive: true });
  Deno.copyFileSync(place, copy);
  const createdAt = new Date(seconds * 1000).toISOString();
  Deno.writeTextFileSync(recordPath(copy), JSON.stringify({ ...record, name, createdAt, place: copy }));
  return copy;
}

export function flipByte(path: string, offset: number): void {
  const bytes = Deno.readFileSync(path);
  bytes[offset < 0 ? bytes.length + offset : offset] ^= 1;
  Deno.writeFileSync(path, bytes);
}

/** The environment in which the cluster's own restore tool is the only one on PATH. */
export function withRestoreTool(cluster: Pick<Cluster, "release">): { env: Record<string, string> } {
  return { env: { PATH: dirname(cluster.release.etcdctl) } };
}

const FAULT_AFTER_BYTES = 3_000_000;

/** Relays in front of a cluster's members, to catch a snapshot in mid-stream without a race. */
export class Gates implements Disposable {
  /** What happens to the next connection that has carried a few megabytes. */
  next?: "hold" | "flip";
  /** The member whose stream is being held. */
  held?: Member;
  /** Lets that stream go on. */
  release?: () => void;
  readonly #open = new DisposableStack();

  /** The members must not have started: they are made to advertise the relays. */
  constructor(members: Member[]) {
    for (const member of members) {
      const server = createServer((client) => this.#relay(client, member)).listen(12379, member.host);
      this.#open.defer(() => void server.close());
      member.flags.push(`--advertise-client-urls=${Gates.urlOf(member)}`);
    }
  }

  static urlOf(member: Member): string {
    return `http://${member.host}:12379`;
  }

  #relay(client: Socket, member: Member): void {
    const upstream = connect(2379, member.host);
    const close = (): void => void [client, upstream].map((socket) => socket.destroy());
    this.#open.defer(close);
    for (const socket of [client, upstream]) socket.on("error", close).on("close", close);
    let passed = 0;
    let holding = false;
    const kept: Uint8Array[] = [];
    client.pipe(upstream);
    upstream.on("data", (chunk: Uint8Array) => {
      // Random bytes are in a value, so the flip cannot hit the framing, which would be another fault.
      const at = (passed += chunk.length) > FAULT_AFTER_BYTES && this.next && !holding ? insideValue(chunk) : -1;
      if (at >= 0) {
        if (this.next === "flip") chunk[at] ^= 1;
        else [holding, this.held] = [true, member];
        this.next = undefined;
        this.release = () => {
          holding = false;
          for (const each of kept.splice(0)) client.write(each);
        };
      }
      if (holding) kept.push(chunk);
      else client.write(chunk);
    });
  }

  [Symbol.dispose](): void {
    this.#open.dispose();
  }
}

/** Frame and message headers are short, and have a zero byte. */
function insideValue(chunk: Uint8Array): number {
  for (let at = 32; at + 32 < chunk.length; at += 64) if (!chunk.subarray(at - 32, at + 32).includes(0)) return at;
  return -1;
}
