// The certificates that a node signs for itself.
import type { Logger } from "../../sys/log.ts";
import { type Authority, showsGivenFiles, trustedCas } from "../rules/authority.ts";
import type { StoreWriter } from "../state/writer.ts";
import { trustBundle } from "./authority.ts";
import type { GivenTls } from "./given.ts";
import { currentLeaf, type LeafWish, MEMBER_NAME, NODE_CLIENT_NAME } from "./leaves.ts";

/**
 * Without `hosts` it has no member. Of `given` files it keeps copies, for the commands beside it. Says whether a file
 * has changed.
 */
export async function writeOwnCertificates(
  writer: StoreWriter,
  authority: Authority,
  { hosts, lifetimeMs, given }: Omit<LeafWish, "commonName"> & { given?: GivenTls },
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
  const peerCa = given && trustedCas(authority).length > 0 ? await trustBundle(authority, given.peer.ca) : undefined;
  const changes = [
    await writer.savePki("ca", await trustBundle(authority, given?.member.ca) || undefined),
    await writer.savePki("peerCa", peerCa),
    await writer.savePki("peerCert", showsGivenFiles(authority) ? given?.peer.cert : undefined),
  ];
  if (showsGivenFiles(authority)) {
    const { cert, key } = given?.asClient ?? {};
    changes.push(await writer.savePki("client", cert && cert + key));
  } else {
    changes.push(await sign("client", { commonName: NODE_CLIENT_NAME, lifetimeMs }));
    if (hosts) changes.push(await sign("memberPair", { commonName: MEMBER_NAME, hosts, lifetimeMs }));
  }
  return changes.includes(true);
}
