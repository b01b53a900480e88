// The certificates that a node signs for itself.
import { messageOf, orUndefined } from "../../core/errors.ts";
import { ROOT } from "../../etcd/users.ts";
import { makeRevocationList, serialsInList } from "../../net/x509.ts";
import type { Logger } from "../../sys/log.ts";
import { type Authority, showsGivenFiles, trustedCas } from "../rules/authority.ts";
import { revokedSerials } from "../rules/clients.ts";
import type { StoreWriter } from "../state/writer.ts";
import { trustBundle } from "./authority.ts";
import type { GivenTls } from "./given.ts";
import { currentLeaf, type LeafWish, MEMBER_NAME } from "./leaves.ts";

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
    changes.push(await sign("client", { commonName: ROOT, lifetimeMs }));
    if (hosts) changes.push(await sign("memberPair", { commonName: MEMBER_NAME, hosts, lifetimeMs }));
  }
  if (hosts && !authority.given) await writeAccessFiles(writer, authority, log);
  return changes.includes(true);
}

/** An empty list is worth no failure: etcd is started without one. */
async function writeAccessFiles(writer: StoreWriter, authority: Authority, log: Logger): Promise<void> {
  await writer.savePki("jwtKey", authority.jwtKey);
  const [serials, present] = [revokedSerials(authority), await writer.store.readRevocationList()];
  if (present && orUndefined(() => serialsInList(present).join()) === serials.join()) return;
  await writer.saveRevocationList(await makeRevocationList(serials, authority.ca)).catch((error) => {
    if (serials.length > 0) throw error;
    log.warn(messageOf(error));
  });
}
