// What a client of managed nodes sees with its own files.
import { cpSync } from "node:fs";
import { join } from "node:path";
import type { Machine } from "./nodes.ts";
import type { TlsFiles } from "./pki.ts";
import { type Result, run } from "./process.ts";

export function clientFiles(dir: string): TlsFiles {
  return { ca: join(dir, "ca.crt"), cert: join(dir, "client.crt"), key: join(dir, "client.key") };
}

export function passwordIn(dir: string): string {
  return Deno.readTextFileSync(join(dir, "password")).trim();
}

/** A thief's copy, which nothing renews. */
export function stealFiles(dir: string): TlsFiles {
  const copy = `${dir}-${crypto.randomUUID().slice(0, 8)}`;
  cpSync(dir, copy, { recursive: true });
  return clientFiles(copy);
}

/** etcd's own program, straight at that machine's member. */
export function etcdctlAs(machine: Machine, tls: TlsFiles, args: string[], login?: string): Promise<Result> {
  const env = {
    ...{ ETCDCTL_ENDPOINTS: machine.clientUrl, ETCDCTL_CACERT: tls.ca, ETCDCTL_CERT: tls.cert, ETCDCTL_KEY: tls.key },
    ...login && { ETCDCTL_USER: login },
  };
  return run(machine.fleet.release.etcdctl, ["--dial-timeout=2s", "--command-timeout=2s", ...args], { env });
}

/** For each machine, whether its member lets that certificate in at all. */
export function admittedBy(machines: Machine[], tls: TlsFiles): Promise<boolean[]> {
  return Promise.all(machines.map(async (machine) => {
    const { code, stderr } = await etcdctlAs(machine, { ...tls, ca: machine.tls.ca }, ["get", "/any"]);
    return code === 0 || /etcdserver: /.test(stderr);
  }));
}
