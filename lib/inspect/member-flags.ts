// What each member's etcd is started with, as far as that can be seen from here.
import { join } from "node:path";
import { findSelf } from "../cluster/self.ts";
import type { ClusterView, MemberView } from "../cluster/view.ts";
import { shareUrl } from "../core/endpoint.ts";
import { splitList } from "../core/text.ts";
import { type Access, isRancher } from "../discovery/access.ts";
import { readDocument } from "../discovery/document.ts";
import { stackedFlags } from "../discovery/presets/kubeadm.ts";
import { flagsIn } from "../discovery/presets/pod.ts";
import { readCommandLine } from "../etcd/http.ts";

type EtcdFlags = Map<string, string>;

export interface SeenFlags {
  flags: EtcdFlags;
  /** Its variables and its configuration file were seen too, which only its own node can. */
  whole: boolean;
}

/** By member ID. A member of which nothing can be seen has no entry. */
export async function readMemberFlags(
  view: ClusterView,
  access: Access,
  signal: AbortSignal,
): Promise<Map<string, SeenFlags>> {
  const [local, preset] = await Promise.all([localProcessFlags(), presetFlags(access.preset).catch(() => undefined)]);
  const self = preset && await findSelf(view.members, access.preset).catch(() => undefined);
  const seen = await Promise.all(view.members.map(async (member): Promise<[string, SeenFlags][]> => {
    const own = member === self ? preset : local.find((flags) => isProcessOf(member, flags));
    if (own) return [[member.id, { flags: own, whole: true }]];
    const words = member.client && member.direct ? await readCommandLine(member.client, signal) : [];
    return words.length > 0 ? [[member.id, { flags: flagsIn(words, new Map()), whole: false }]] : [];
  }));
  return new Map(seen.flat());
}

export function isSwitchedOn(flags: EtcdFlags, name: string): boolean {
  return !/^(0|f|false|off|)$/i.test(flags.get(name) ?? "");
}

function isProcessOf({ clientUrls }: MemberView, flags: EtcdFlags): boolean {
  return shareUrl(splitList(flags.get("advertise-client-urls") ?? "http://localhost:2379"), clientUrls);
}

export async function presetFlags(preset: Access["preset"]): Promise<EtcdFlags | undefined> {
  if (isRancher(preset)) return await configFlags(join(preset.dir, "server/db/etcd/config"));
  return preset?.name === "kubeadm" ? await stackedFlags(preset.dir) : undefined;
}

async function configFlags(path: string): Promise<EtcdFlags> {
  const config = await readDocument(path, "etcd's configuration");
  return new Map(Object.entries(config ?? {}).map(([name, value]) => [name, String(value)]));
}

/** Of each etcd that shares our network, and that we may look into. */
async function localProcessFlags(): Promise<EtcdFlags[]> {
  const network = await Deno.readLink("/proc/self/ns/net").catch(() => undefined);
  const pids = await Array.fromAsync(Deno.readDir("/proc"), ({ name }) => name).catch(() => []);
  const found: EtcdFlags[] = [];
  for (const pid of pids.filter(Number)) {
    const read = (name: string): string => Deno.readTextFileSync(`/proc/${pid}/${name}`);
    try {
      if (read("comm") !== "etcd\n" || Deno.readLinkSync(`/proc/${pid}/ns/net`) !== network) continue;
      const env = read("environ").split("\0").map((pair) => pair.split(/=(.*)/s, 2) as [string, string]);
      const flags = flagsIn(read("cmdline").split("\0").slice(1, -1), new Map(env));
      const file = flags.get("config-file");
      found.push(file ? await configFlags(join(`/proc/${pid}/${file.startsWith("/") ? "root" : "cwd"}`, file)) : flags);
    } catch { /* it has ended, or is another user's */ }
  }
  return found;
}
