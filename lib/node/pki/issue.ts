// Certificates for clients, and the list of them that a change of the CA goes by.
import { createHash, X509Certificate } from "node:crypto";
import { join } from "node:path";
import type { Cluster } from "../../cluster/cluster.ts";
import { messageOf, orUndefined, QuorateError, systemReason } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import { formatDuration } from "../../core/units.ts";
import { range, txn } from "../../etcd/kv.ts";
import { parseCertificates } from "../../net/pem.ts";
import { makeParents, type Owner, readInputText, statIfExists, writeAtomic } from "../../sys/files.ts";
import type { Logger } from "../../sys/log.ts";
import { CLIENT_FORMAT, CLIENTS_PREFIX, type IssuedClient, readNodeEntries } from "../state/entries.ts";
import { type Authority, showsGivenFiles, trustedCas } from "../rules/authority.ts";
import { nodesBehind } from "../rules/rotation.ts";
import { fingerprintOf, trustBundle } from "./authority.ts";
import { currentLeaf, MEMBER_NAME } from "./leaves.ts";

export interface IssueRequest {
  name: string;
  /** The node that issues it. */
  node: string;
  /** Absolute. */
  folder: string;
  /** What the node trusts, for a cluster with given files. */
  givenCa?: string;
  noCn: boolean;
  lifetimeMs: number;
  owner?: Owner;
  force: boolean;
  dryRun: boolean;
}

/** `cluster` is open, or absent if it has no quorum or keeps no list. */
export async function issueClient(
  authority: Authority,
  cluster: Cluster | undefined,
  request: IssueRequest,
  log: Logger,
): Promise<{ changed: boolean; untilMs: number }> {
  const { name, folder, owner } = request;
  if (name === MEMBER_NAME) throw new QuorateError("usage", `${MEMBER_NAME} is the members' own name; choose another`);
  const read = async (file: string): Promise<string | undefined> =>
    await statIfExists(join(folder, file)) && await readInputText(join(folder, file), "the file");
  const [ca, cert, key] = await Promise.all(["ca.crt", "client.crt", "client.key"].map(read));
  const trusts = trustedCas(authority).map(fingerprintOf);
  const known = orUndefined(() =>
    parseCertificates(ca!, "ca.crt").parsed.some((each) => trusts.includes(each.fingerprint256))
  );
  const listed = cluster && await readClient(cluster, request);
  if ((ca ?? cert ?? key) !== undefined && !known && !listed && !request.force) {
    throw new QuorateError(
      "refused",
      `${quote(folder)} holds files that are not of this CA; give another --out, or --force to replace them`,
    );
  }
  // Once every node trusts the next CA, one reissue carries a client through the whole rotation.
  const entries = cluster && authority.next && await readNodeEntries(cluster.anyClient(), cluster.view, cluster.signal);
  const ahead = entries && nodesBehind(cluster!.view.members, entries, authority.generation).members.length === 0;
  if (showsGivenFiles(authority) && !ahead) {
    const remedy = 'get it from whoever signs those, or first run "quorate cert rotate-ca"';
    throw new QuorateError("refused", `the nodes do not sign this cluster's certificates; ${remedy}`);
  }
  const signer = ahead ? authority.next! : authority.ca;
  const leaf = await currentLeaf({ cert, key }, {
    commonName: request.noCn ? undefined : name,
    lifetimeMs: request.lifetimeMs,
  }, signer);
  const files = {
    "ca.crt": await trustBundle(authority, request.givenCa),
    "client.key": leaf.key,
    "client.crt": leaf.cert,
  };
  const changed = await writeFiles(files, folder, owner, request.dryRun);
  const untilMs = Date.parse(new X509Certificate(leaf.cert).validTo);
  const value = CLIENT_FORMAT.encode({
    name,
    node: request.node,
    folder,
    untilMs,
    issuer: fingerprintOf(signer.cert),
    trusts,
    flags: [...request.noCn ? ["--no-cn"] : [], "--lifetime", formatDuration(request.lifetimeMs)],
  });
  if (cluster && !request.dryRun && (!listed || CLIENT_FORMAT.encode(listed) !== value)) {
    await cluster.call((client) =>
      txn(client, { then: [{ put: { key: clientKey(request), value } }] }, cluster.longCall)
    )
      .catch((error) => warnUnlisted(error, log));
  }
  return { changed, untilMs };
}

export function warnUnlisted(cause: unknown, log: Logger): void {
  log.warn(`a change of the CA will not know of this client until this is run again: ${messageOf(cause)}`);
}

function clientKey({ node, folder }: IssueRequest): string {
  return `${CLIENTS_PREFIX}${node}/${createHash("sha256").update(folder).digest("hex").slice(0, 16)}`;
}

async function readClient(cluster: Cluster, request: IssueRequest): Promise<IssuedClient | undefined> {
  const { kvs: [kv] } = await cluster.call((client) => range(client, { key: clientKey(request) }, cluster.longCall));
  return kv && CLIENT_FORMAT.tryDecode(kv.value);
}

/** Without an `owner`, a file that is replaced keeps its own. */
async function writeFiles(
  files: Record<string, string>,
  folder: string,
  owner: Owner | undefined,
  dryRun: boolean,
): Promise<boolean> {
  let changed = false;
  try {
    for (const [name, text] of Object.entries(files)) {
      const path = join(folder, name);
      const info = await statIfExists(path);
      const owned = !owner || (info?.uid === owner.uid && info?.gid === owner.gid);
      if (info && owned && await readInputText(path, "the file") === text) continue;
      changed = true;
      if (dryRun) continue;
      makeParents(path);
      await writeAtomic(path, text, { mode: name.endsWith(".key") ? 0o600 : 0o644, owner: owner ?? info });
    }
  } catch (cause) {
    throw new QuorateError("failed", `cannot write to ${quote(folder)}: ${systemReason(cause)}`, { cause });
  }
  return changed;
}
