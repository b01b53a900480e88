// The changes of a node's settings that a trial could not take back, or would not notice.
import type { X509Certificate } from "node:crypto";
import { hostIn, isIp, isLoopback, isUnspecified } from "../../core/endpoint.ts";
import { QuorateError } from "../../core/errors.ts";
import { memberLabel } from "../../core/member.ts";
import { nodeAddresses } from "../../net/own-address.ts";
import { covers, faultOf, parseCertificates } from "../../net/pem.ts";
import { readOwnAuthority } from "../pki/access.ts";
import { isSignedBy } from "../pki/authority.ts";
import { loadGivenTls } from "../pki/given.ts";
import { changedFlags, etcdArgNames, FOLDER_FLAGS, GIVEN_FILE_FLAGS, valuesOfFlag } from "../rules/flags.ts";
import { givenFilesIn, NEEDS_NO_FILES, sidesWithTls } from "../rules/given-files.ts";
import { hasEverJoined } from "../rules/state.ts";
import type { NodeStore } from "../state/store.ts";
import { requireApartFromNode, requireMoved } from "./folders.ts";
import type { NodeSettings } from "./settings.ts";

/** A take-over saves these where the old etcd asked less of its clients than a node does. */
const LETS_IN = /^--(peer-)?(client-cert-auth=false|trusted-ca-file=)$/;

export interface SettingsChange {
  before: string[];
  settings: NodeSettings;
  token: string;
  /** It has data, or a CA of a cluster that it has not left. */
  inCluster: boolean;
  /** It may start with no data, though it has had some. */
  givesUpData: boolean;
}

export async function refuseUnsafeChange(store: NodeStore, change: SettingsChange): Promise<void> {
  const { before, settings: { saved, role } } = change;
  const changes = (...flags: string[]): boolean => changedFlags(before, saved, flags).length > 0;
  const runsMember = hasEverJoined(await store.readState()) && await store.isRunning();
  if (changes(...FOLDER_FLAGS)) {
    requireApartFromNode(store, saved);
    await requireMoved(store, before, saved, change.givesUpData || !change.inCluster || role !== "etcd");
    if (runsMember) refuse('for other folders, first stop the node with "systemctl stop quorate-node"');
  }
  if (changes("--etcd-user") && await store.isRunning()) {
    refuse('for another --etcd-user, first run "systemctl stop quorate-node", and chown --data-dir and --wal-dir');
  }
  if (role === "etcd" && changes("--address", "--peers", "--bind-address", "--client-address")) {
    await refuseUnreachable(store, change.settings);
  }
  if (change.inCluster && role === "etcd") refuseLockOut(change);
  if (change.inCluster && changes(...GIVEN_FILE_FLAGS, "--etcd-arg")) await refuseOtherTls(store, change);
  if (changes(...GIVEN_FILE_FLAGS, "--client-address", "--address")) await requireFitFiles(change);
}

function refuse(why: string): never {
  throw new QuorateError("refused", why);
}

/** Its member could still dial out, and so would seem to serve. */
async function refuseUnreachable(store: NodeStore, { address, bindIp, client }: NodeSettings): Promise<void> {
  if (isIp(address) && nodeAddresses().includes(address) && bindIp !== address && !isUnspecified(bindIp)) {
    throw new QuorateError("usage", `nobody would listen at ${address}; leave out --bind-address, or give 0.0.0.0`);
  }
  const ownId = (await store.dataOwner())?.memberId;
  const remote = ownId && (await store.readMembers())
    .find(({ id, peerUrls }) => id !== ownId && !isLoopback(hostIn(peerUrls[0] ?? "") ?? "localhost"));
  const local = [address, bindIp, hostIn(client.url)!].find(isLoopback);
  if (!remote || !local) return;
  refuse(`${memberLabel(remote)} could not reach this member at ${local}; give --peers, and an address on the network`);
}

function refuseLockOut({ before, settings }: SettingsChange): void {
  const kept = etcdArgNames(settings.etcdArgs);
  const dropped = valuesOfFlag(before, "--etcd-arg").filter((arg) =>
    LETS_IN.test(arg) && !kept.includes(etcdArgNames([arg])[0])
  );
  if (dropped.length > 0) {
    refuse(
      `without --etcd-arg ${
        dropped.join(" ")
      }, etcd could lock clients out; give each again, with the same value or another`,
    );
  }
}

async function refuseOtherTls(store: NodeStore, { before, settings, token }: SettingsChange): Promise<void> {
  const authority = await readOwnAuthority(store, token);
  if (!authority) return;
  if (!authority.given) {
    if (settings.given && changedFlags(before, settings.saved, GIVEN_FILE_FLAGS).length > 0) refuse(NEEDS_NO_FILES);
    return;
  }
  if (!settings.given) {
    refuse('this cluster needs its given files; "quorate cert rotate-ca" moves it to the nodes\' own');
  }
  const [was, now] = [sidesWithTls(givenFilesIn(before)), sidesWithTls(settings.given)];
  if (before.length > 0 && (was.client !== now.client || was.peer !== now.peer)) {
    refuse("a member cannot change between TLS and plain HTTP; make a new cluster, and restore a snapshot there");
  }
}

/** The node would trust its own new files, whatever its clients and the other nodes make of them. */
async function requireFitFiles(
  { before, settings: { given, client, role }, inCluster }: SettingsChange,
): Promise<void> {
  const { member } = given ? await loadGivenTls(given) : { member: undefined };
  if (!member?.cert || role !== "etcd") return;
  const chain = parseCertificates(member.cert, "--member-cert").parsed;
  const host = hostIn(client.url)!;
  const fault = faultOf(chain[0], Date.now()) ?? (covers(chain[0], host) ? undefined : `does not cover ${host}`);
  if (fault) throw new QuorateError("usage", `--member-cert ${fault}`);
  const trusted = inCluster && valuesOfFlag(before, "--member-cacert").length > 0
    ? await loadGivenTls(givenFilesIn(before)!).then(({ member }) => member.ca, () => undefined)
    : undefined;
  const signs = (ca: X509Certificate): boolean => chain.some((each) => isSignedBy(each, { cert: ca.toString() }));
  if (trusted === undefined || parseCertificates(trusted, "--member-cacert").parsed.some(signs)) return;
  refuse(
    "--member-cert is from another CA; first add that CA to every node's files and restart them, and to the clients'",
  );
}
