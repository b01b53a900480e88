// What a command line asks of a node, on top of what it has saved.
import { dirname } from "node:path";
import { requireRecipients } from "../../backup/format/age.ts";
import { isKind, QuorateError } from "../../core/errors.ts";
import { memberLabel } from "../../core/member.ts";
import { quote } from "../../core/text.ts";
import { isNodeToken, newNodeToken, tokenIdOf } from "../../discovery/sources/node-token.ts";
import type { Signer } from "../../net/x509.ts";
import { readSecret } from "../../sys/files.ts";
import { readOwnAuthority } from "../pki/access.ts";
import { foundingCaText, readSigningCa, refuseOtherCa, type SigningFiles } from "../pki/signing-ca.ts";
import { defaultProgram, etcdVersionOf, runnerNamed } from "../process/program.ts";
import { mergeFlags, valuesOfFlag } from "../rules/flags.ts";
import { type Configuration, type SavedState, type Secrets, transitions } from "../rules/state.ts";
import { chooseToken } from "../rules/token.ts";
import type { NodeStore } from "../state/store.ts";
import type { StoreWriter } from "../state/writer.ts";
import { refuseUnsafeChange } from "./changes.ts";
import { checkDatastoreUrl } from "./datastore.ts";
import { readS3Credentials } from "./s3-keys.ts";
import type { NodeSettings, ParseSettings } from "./settings.ts";

export interface GivenSettings extends SigningFiles {
  /** As they are saved. */
  flags: string[];
  unset: string[];
  tokenFile?: string;
  datastoreFile?: string;
  s3CredentialsFile?: string;
  passwordFile?: string;
  /** As with `--rejoin`, or in a reset. */
  givesUpData: boolean;
}

export interface WantedNode extends Configuration {
  settings: NodeSettings;
  secrets: Secrets & { token: string };
  /** What it was made against. */
  before: Configuration;
  givenFlags: string[];
  token: ReturnType<typeof chooseToken>;
  /** It keeps its token, and not the earlier or the coming one that it was given. */
  givenOtherToken: boolean;
  /** It is told another place for its backups, or other keys. One that it has had may be down without stopping it. */
  newLocation: boolean;
  /** The CA that it would found a cluster with, if not one of its own making. */
  signer?: Signer;
}

/** It writes nothing. */
export async function readWantedNode(
  store: NodeStore,
  given: GivenSettings,
  parse: ParseSettings,
  env: Record<string, string>,
): Promise<WantedNode> {
  const state = await store.readState();
  const before = { flags: state.flags, secrets: await store.readSecrets() };
  const unpinned = await parse(mergeFlags(before.flags, given.flags, given.unset));
  const { role, peers, proxy, name } = unpinned;
  await requireRecipients(unpinned.snapshots.encryptTo);
  // The service has another PATH, and the host name may change, but the member must stay what it was.
  const pins = role === "proxy" || unpinned.program ? [] : [`--${role}=${await defaultProgram(role, env)}`];
  const settings = await parse(mergeFlags(unpinned.saved, [...pins, `--name=${name}`]));
  if (role === "etcd") {
    const [user] = valuesOfFlag(given.flags, "--etcd-user");
    await etcdVersionOf(settings.program, user && Deno.uid() === 0 ? runnerNamed(user, env) : store);
    await refuseTakenName(store, name);
  }
  const sockets = [...proxy.listen, ...proxy.plainListen].filter((at) => at.transport === "unix");
  if (sockets.some(({ path }) => !dirname(path).startsWith("/"))) {
    throw new QuorateError("usage", "a node's sockets need absolute paths, like unix:///run/quorate/etcd.sock");
  }
  const inCluster = await isInCluster(store, state);
  const wasKine = valuesOfFlag(before.flags, "--datastore-file").length > 0;
  if (before.flags.length > 0 && inCluster && role !== "proxy" && wasKine !== (role === "kine")) {
    throw new QuorateError("refused", 'a node cannot change between etcd and kine; run "quorate node leave" first');
  }
  const shared = role === "proxy" || peers.length > 1;
  const { secret: token, ...choice } = await readToken(store, given, {
    saved: before.secrets.token,
    inCluster,
    shared,
  });
  const secrets = { ...await readOtherSecrets(given, before.secrets, settings), token };
  if (role === "kine") checkDatastoreUrl(secrets.datastore ?? "", peers);
  await refuseUnsafeChange(store, { before: before.flags, settings, token, inCluster, givesUpData: given.givesUpData });
  const staysInCluster = inCluster && !given.givesUpData;
  const signer = await readSigningCa(given, staysInCluster);
  if (signer && settings.given) {
    throw new QuorateError("usage", "--signing-cert is for nodes that sign their own certificates");
  }
  if (signer && staysInCluster) refuseOtherCa(signer, await readOwnAuthority(store, token));
  const location = locationWords(settings.saved);
  const newLocation = role === "etcd" && location !== "" &&
    (location !== locationWords(before.flags) || secrets.s3Credentials !== before.secrets.s3Credentials);
  return {
    flags: settings.saved,
    secrets,
    settings,
    before,
    givenFlags: given.flags,
    ...choice,
    newLocation,
    signer,
  };
}

/** Another cluster's token is written only once the old cluster has been put aside. */
export async function saveWantedSecrets(writer: StoreWriter, wanted: WantedNode): Promise<void> {
  if (wanted.token === "switch") {
    await writer.apply(transitions.leave);
    await writer.setClusterAside();
    await writer.apply(transitions.forgetCluster);
  }
  await writer.saveSecrets(wanted.secrets);
  if (wanted.signer && !await writer.store.hasData()) await writer.savePki("foundingCa", foundingCaText(wanted.signer));
}

async function isInCluster(store: NodeStore, { phase }: SavedState): Promise<boolean> {
  return await store.hasData() || (phase.name !== "left" && await store.readText("authority") !== undefined);
}

export async function readTokenFile(path: string): Promise<string> {
  return requireWholeToken(await readSecret(path, "the token file"), path);
}

function requireWholeToken(text: string, path: string): string {
  if (isNodeToken(text)) return text;
  throw new QuorateError("usage", `${quote(path)} holds no token from "quorate token new"; copy it again, whole`);
}

async function readToken(
  store: NodeStore,
  { tokenFile: file, givesUpData }: GivenSettings,
  facts: { saved?: string; inCluster: boolean; shared: boolean },
): Promise<Pick<WantedNode, "token" | "givenOtherToken"> & { secret: string }> {
  const savedPath = store.pathOf("token");
  const given = file === undefined ? undefined : await readTokenFile(file);
  if (given === undefined && facts.saved !== undefined) requireWholeToken(facts.saved, savedPath);
  const givenOpensCa = given === undefined || given === facts.saved ? undefined : await opensCa(store, given);
  // A reset must not seal the new cluster with another token than it was told.
  const givenIsOtherOwn = givenOpensCa === false && !givesUpData && await isOtherOwnToken(store, given!, facts.saved);
  const choice = chooseToken({ ...facts, given, savedPath, givenOpensCa, givenIsOtherOwn });
  const token = choice === "keep" ? facts.saved! : given ?? newNodeToken();
  return { token: choice, secret: token, givenOtherToken: given !== undefined && given !== token };
}

async function isOtherOwnToken(store: NodeStore, given: string, saved: string | undefined): Promise<boolean> {
  if (given === await store.readNextToken()) return true;
  const own = saved === undefined ? undefined : await readOwnAuthority(store, saved).catch(() => undefined);
  return own?.retiredTokens?.includes(tokenIdOf(given)) ?? false;
}

function opensCa(store: NodeStore, token: string): Promise<boolean | undefined> {
  return readOwnAuthority(store, token).then(
    (authority) => authority && true,
    (error) => isKind(error, "denied") ? false : Promise.reject(error),
  );
}

async function readOtherSecrets(given: GivenSettings, saved: Secrets, settings: NodeSettings): Promise<Secrets> {
  const { datastoreFile, s3CredentialsFile, passwordFile } = given;
  const hasUser = valuesOfFlag(settings.saved, "--user").length > 0;
  const password = passwordFile === undefined ? saved.password : await readSecret(passwordFile, "the password file");
  if (hasUser ? password === undefined : passwordFile !== undefined) {
    throw new QuorateError("usage", "give both --user and --password-file");
  }
  const keepsKeys = valuesOfFlag(settings.saved, "--s3-credentials-file").length > 0;
  const savedKeys = keepsKeys ? saved.s3Credentials : undefined;
  return {
    datastore: datastoreFile === undefined ? saved.datastore : await readSecret(datastoreFile, "the datastore file"),
    s3Credentials: s3CredentialsFile === undefined ? savedKeys : await readS3Credentials(s3CredentialsFile),
    password: hasUser ? password : undefined,
  };
}

function locationWords(flags: string[]): string {
  return flags.filter((word) => /^--(snapshot-to=|s3-)/.test(word)).join("\0");
}

/** etcd lets a member that has data take any name. */
async function refuseTakenName(store: NodeStore, name: string): Promise<void> {
  const [owner, members] = [await store.dataOwner(), await store.readMembers()];
  if (!members.some((member) => member.id === owner?.memberId && member.name !== name)) return;
  const other = members.find((member) => member.name === name);
  if (other) throw new QuorateError("refused", `that name belongs to ${memberLabel(other)}; give another --name`);
}
