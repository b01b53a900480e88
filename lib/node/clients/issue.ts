// Writes a client's files on the operator's word, and puts it on this machine's list.
import { isKind, messageOf, QuorateError, systemReason } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import type { Owner } from "../../sys/files.ts";
import type { Reporting } from "../../sys/log.ts";
import { MEMBER_NAME } from "../pki/leaves.ts";
import { incarnationOf, isOfClient } from "../rules/clients.ts";
import type { NodeStore } from "../state/store.ts";
import { certificateIn, currentFiles, trustsOurCa } from "./certificate.ts";
import { type ClientFiles, ClientFolder } from "./client-folder.ts";
import { entryOf, listedEntry, publishClient, runHook } from "./hand-over.ts";
import type { Issuer } from "./issuer.ts";
import { readRenewalList, RenewalList, type RenewedClient } from "./renewal-list.ts";
import { followRenewalList } from "./timer.ts";

export interface IssueRequest {
  name: string;
  /** Absolute. */
  folder: string;
  noCn: boolean;
  lifetimeMs: number;
  owner?: Owner;
  /** Default, for both: as on the list. */
  hook?: string;
  rereads?: boolean;
  /** Only from `client add`. */
  tenant?: { password?: string };
  force: boolean;
  dryRun: boolean;
}

export interface IssueOptions extends Reporting {
  env: Record<string, string>;
}

/** Whatever can be refused about the folder. Gives what it holds. */
export async function checkClientFolder(
  issuer: Issuer,
  request: IssueRequest,
  opened?: ClientFolder,
): Promise<ClientFiles> {
  const { name, folder, force } = request;
  if (name === MEMBER_NAME) throw new QuorateError("usage", `${MEMBER_NAME} is the members' own name; choose another`);
  using own = opened ? undefined : await ClientFolder.open(folder);
  const present = await (opened ?? own)?.read() ?? {};
  if (force) return present;
  const listed = listedEntry(issuer, { node: issuer.node, folder });
  const used = (present["ca.crt"] ?? present["client.crt"] ?? present["client.key"]) !== undefined;
  const refuse = (what: string): never => {
    throw new QuorateError("refused", `${quote(folder)} holds ${what}; give another --out, or --force to replace them`);
  };
  if (used && !trustsOurCa(present, issuer) && !listed) refuse("files that are not of this CA");
  if (request.tenant && used && listed && listed.name !== name) refuse(`the files of the client ${quote(listed.name)}`);
  // A line in cron must not let a removed client in again.
  const [incarnation, serial] = [incarnationOf(issuer.authority, name), certificateIn(present)?.serialNumber];
  if (!request.tenant && incarnation > 0 && !(serial && isOfClient(serial, name, incarnation))) {
    throw new QuorateError("refused", `the client ${name} has been removed; --force lets it in again, with a new key`);
  }
  return present;
}

/** The operator's own run counts as the client's having its files, unless it has a hook. */
export async function issueClient(
  store: NodeStore,
  issuer: Issuer,
  request: IssueRequest,
  options: IssueOptions,
): Promise<{ changed: boolean; untilMs: number }> {
  const [{ name, folder: path, lifetimeMs, dryRun }, { log }] = [request, options];
  // The JSON gateway, which a client with a password dials, refuses a certificate with a name.
  const hasPassword = issuer.authority.tenants?.some((each) => each.name === name && each.password) ?? false;
  const noCn = request.noCn || (hasPassword && !request.tenant);
  await checkClientFolder(issuer, request);
  // A user who may not write root's list still gets the files.
  const unlisted = (error: unknown): undefined => {
    if (options.signal.aborted || isKind(error, "failed")) throw error;
    return void log.warn(
      `nothing will renew this certificate, since the timer's list is not ours: ${systemReason(error)}`,
    );
  };
  using list = dryRun ? undefined : await RenewalList.open(store, options).catch(unlisted);
  const saved = (list?.clients ?? await readRenewalList(store).catch(() => [])).find((each) => each.folder === path);
  const same = saved?.name === name ? saved : undefined;
  const incarnation = incarnationOf(issuer.authority, name);
  using existing = await ClientFolder.open(path);
  const present = await checkClientFolder(issuer, request, existing);
  if (saved && !request.force) existing?.requireRealPath(saved.realFolder);
  const issued = await currentFiles(issuer, { name, incarnation, noCn, lifetimeMs }, present, false);
  const files = { ...issued.files, password: request.tenant?.password };
  const [owner, { untilMs }] = [request.owner ?? same?.owner, issued.state];
  if (dryRun) return { changed: await existing?.write(files, owner, true) ?? true, untilMs };
  using made = existing ? undefined : await ClientFolder.create(path);
  const folder = existing ?? made!;
  const hook = request.hook ?? same?.hook;
  // A client with no files yet does not run.
  const hadFiles = present["client.crt"] !== undefined;
  const unloaded = issued.files["client.crt"] !== present["client.crt"] || issued.files["ca.crt"] !== present["ca.crt"];
  const needsHook = hook !== undefined && hadFiles &&
    (same?.loaded ? same.loaded.digest !== issued.state.digest : unloaded);
  const listed = listedEntry(issuer, { node: issuer.node, folder: path });
  const client: RenewedClient = {
    ...{ name, incarnation, folder: path, realFolder: folder.realPath, noCn, lifetimeMs, owner, hook },
    node: saved?.node ?? issuer.node,
    rereads: request.rereads ?? same?.rereads ?? false,
    loaded: !needsHook ? issued.state : same?.loaded ??
      { digest: "", issuer: listed?.issuer ?? "", trusts: listed?.trusts ?? [], untilMs: listed?.untilMs ?? 0 },
  };
  // The list goes first, so that the timer finishes what a killed command has begun.
  await list?.put(hadFiles && !needsHook && !client.rereads ? { ...client, loaded: same?.loaded } : client);
  const written = await folder.write(files, owner, false);
  await followRenewalList(store, options.env);
  const failure = needsHook ? await runHook(client, options).then(() => undefined, (error) => error) : undefined;
  const done = failure ? client : { ...client, loaded: issued.state };
  const entry = { ...entryOf(issuer, done, issued, list !== undefined), problem: failure && messageOf(failure) };
  const warnUnlisted = (cause: unknown): void =>
    log.warn(
      `a change of the CA will not know of this client until the timer, or a rerun, has listed it: ${messageOf(cause)}`,
    );
  if (issuer.silence) warnUnlisted(issuer.silence);
  const published = await publishClient(issuer, entry, client.node).then(() => !issuer.silence, warnUnlisted);
  await list?.put(published ? { ...done, node: issuer.node } : done);
  if (failure) throw failure;
  if (!same && entry.renewal === "written") {
    log.info("a timer renews these files; give --on-renew if the client has to be told to load them");
  }
  return {
    changed: written || needsHook || (same?.loaded?.digest ?? issued.state.digest) !== issued.state.digest,
    untilMs,
  };
}
