// The certificates that a node signs for itself.
import type { Logger } from "../../sys/log.ts";
import type { Authority } from "../rules/authority.ts";
import type { StoreWriter } from "../state/writer.ts";
import { trustBundle } from "./authority.ts";
import { currentLeaf, type LeafWish, MEMBER_NAME, NODE_CLIENT_NAME } from "./leaves.ts";

/** Without `hosts` it has no member. Says whether a file has changed. */
export async function writeOwnCertificates(
  writer: StoreWriter,
  authority: Authority,
  { hosts, lifetimeMs }: Omit<LeafWish, "commonName">,
  log: Logger,
): Promise<boolean> {
  const sign = async (part: "client" | "memberPair", wish: LeafWish): Promise<boolean> => {
    const both = await writer.store.readText(part);
    const present = { cert: both, key: both };
    const leaf = await currentLeaf(present, wish, authority.ca);
    if (leaf === present) return false;
    await writer.savePki(part, leaf.cert + leaf.key);
    log.info(`signed a new ${wish.hosts ? "member" : "client"} certificate`);
    return true;
  };
  const changes = [
    await writer.savePki("ca", await trustBundle(authority)),
    await sign("client", { commonName: NODE_CLIENT_NAME, lifetimeMs }),
    hosts && await sign("memberPair", { commonName: MEMBER_NAME, hosts, lifetimeMs }),
  ];
  return changes.some(Boolean);
}
