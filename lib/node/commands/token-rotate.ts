// `token rotate`. The new token goes from the operator to each node, and never through etcd.
import type { Operation } from "../../coordination/operation.ts";
import { QuorateError } from "../../core/errors.ts";
import { printable } from "../../core/text.ts";
import { formatTime } from "../../core/units.ts";
import { tokenIdOf } from "../../discovery/sources/node-token.ts";
import { newPrivateKey } from "../../net/x509.ts";
import type { Reporting } from "../../sys/log.ts";
import { sleep } from "../../sys/time.ts";
import { readBackupReport } from "../backups/report.ts";
import { observeNode } from "../control/client.ts";
import { readNodeToken, readOwnAuthority } from "../pki/access.ts";
import { newCa } from "../pki/authority.ts";
import { holdAuthority, requireUpgradedNodes, type Tokens } from "../pki/held-authority.ts";
import { rotateCa } from "../pki/rotation.ts";
import { type Authority, backupsOutdatedAt, isRotating } from "../rules/authority.ts";
import { type NextCa, requireFreshCa } from "../rules/rotation.ts";
import { nodesWithoutToken, retireToken } from "../rules/token.ts";
import type { NodeStore } from "../state/store.ts";
import { StoreWriter } from "../state/writer.ts";
import { requireOutageAccepted, startOnNode } from "./clients/shared.ts";
import { deliver, type Watching } from "./waiting.ts";

const POLL_MS = 200;

export interface TokenRotateOptions extends Watching, NextCa {
  noWait: boolean;
  allowOutage: boolean;
  force: boolean;
  dryRun: boolean;
}

/** `finished` is false where it has not waited. */
export async function rotateToken(
  store: NodeStore,
  newToken: string,
  options: TokenRotateOptions,
): Promise<{ changed: boolean; finished: boolean }> {
  const token = await readNodeToken(store);
  const own = await readOwnAuthority(store, token);
  if (!own?.opened) throw new QuorateError("unavailable", 'this node has no cluster yet; see "quorate node status"');
  refuseUsedToken(own, token, newToken);
  if (own.clusterId === "0") {
    throw new QuorateError("refused", "on kine, the nodes cannot change their token or their CA");
  }
  const isNew = token !== newToken && await store.readNextToken() !== newToken;
  if (isNew && !options.dryRun) await giveToNode(store, newToken, options);
  if (options.noWait) {
    if (token !== newToken) {
      options.log.info("the change begins once each node has it, and one runs this without --no-wait");
    }
    return { changed: isNew, finished: false };
  }
  using started = await startOnNode(store, "way to tell the nodes of a new CA", options);
  const { operation } = started;
  const tokens = { token, nextToken: newToken };
  const { sealed, authority } = await sealWithNewToken(operation, tokens, options);
  if (options.dryRun) return { changed: token !== newToken || isRotating(authority), finished: false };
  // The signer has counted already, if this run was in time for it.
  const phases = await rotateCa(operation, tokens, { ...options, signer: undefined, again: false, onlyResume: true });
  await awaitBackup(store, newToken, options);
  warnOfPasswords(authority, options);
  if (token === newToken && phases.length === 0) {
    options.log.warn(
      `the cluster has had that token since ${
        formatTime(authority.tokenChangedAtMs!)
      }; if it has leaked, give a new one`,
    );
  }
  if (options.signer && (authority.next ?? authority.ca).cert !== options.signer.cert) {
    const remedy = 'give it to "quorate cert rotate-ca"';
    throw new QuorateError("refused", `the token is changed, but by a run without this --signing-cert; ${remedy}`);
  }
  return { changed: token !== newToken || sealed || phases.length > 0, finished: true };
}

function refuseUsedToken({ retiredTokens }: Authority, token: string, newToken: string): void {
  const remedy = 'make one with "quorate token new"';
  if (retiredTokens?.includes(tokenIdOf(newToken))) {
    throw new QuorateError("usage", `that is an earlier token of this cluster; ${remedy}`);
  }
  if (!retiredTokens && token === newToken) {
    throw new QuorateError("usage", `that is this cluster's present token; ${remedy}`);
  }
}

async function giveToNode(store: NodeStore, token: string, options: Watching): Promise<void> {
  if ((await observeNode(store)).node === "absent") {
    using writer = await StoreWriter.open(store, options.log);
    await writer.saveNextToken(token);
  } else await deliver(store, { verb: "next-token", token }, options);
}

/** One write changes the token, and begins the change of the CA. `sealed`: this run has tried it. */
function sealWithNewToken(
  operation: Operation,
  tokens: Required<Tokens>,
  options: TokenRotateOptions,
): Promise<{ sealed: boolean; authority: Authority }> {
  const [oldId, newId] = [tokens.token, tokens.nextToken].map(tokenIdOf);
  let sealed = false;
  return operation.repeat(async (view) => {
    const { authority, entries, store } = await holdAuthority(operation, view, tokens);
    if (oldId === newId || authority.retiredTokens?.includes(oldId)) return { sealed, authority };
    if (isRotating(authority)) {
      throw new QuorateError(
        "refused",
        'a change of the CA is under way; finish it with "quorate cert rotate-ca", and run this again',
      );
    }
    requireFreshCa(authority, options);
    requireUpgradedNodes(operation, view, entries);
    if (!authority.given) requireOutageAccepted(view, options.allowOutage);
    if (operation.dryRun) return { sealed, authority };
    const lacking = nodesWithoutToken(view.members, entries, newId, !options.force);
    if (lacking.length > 0) {
      return operation.stopAt({
        step: "wait",
        kind: "unavailable",
        why: `for the same line to be run on ${lacking.join(", ")}`,
      });
    }
    sealed = true;
    operation.once.info(
      `the nodes will now change to the new token${authority.given ? "" : ", and trust a new CA beside the old one"}`,
    );
    // With given files, the CA signs nothing.
    const fresh = { ca: options.signer ?? await newCa(), jwtKey: newPrivateKey(), atOnce: authority.given === true };
    return await store({ ...retireToken(authority, oldId, fresh, Date.now()), outageAccepted: options.allowOutage });
  });
}

/** The node saves one by itself. */
async function awaitBackup(store: NodeStore, token: string, { log, signal, progress }: Reporting): Promise<void> {
  if (!await store.hasData()) return;
  const outdatedAtMs = backupsOutdatedAt((await readOwnAuthority(store, token))!);
  for (;; await sleep(POLL_MS, signal)) {
    const report = await readBackupReport(store);
    if ((report?.newestMs ?? 0) >= outdatedAtMs) {
      return log.info("this node has saved a snapshot that needs the new token");
    }
    const [problem] = report?.problems ?? [];
    if (problem) return log.warn(`this node's backups still need the old token, so keep it: ${problem}`);
    progress.show("waiting for this node's snapshot");
  }
}

function warnOfPasswords({ tenants = [] }: Authority, { log }: Reporting): void {
  const names = tenants.filter(({ password }) => password).map(({ name }) => name);
  if (names.length === 0) return;
  const remedy = 'to change one, run "quorate client remove" and "quorate client add"';
  log.warn(
    printable(
      `the old token could read the passwords of ${
        names.join(", ")
      }, which work only beside a new certificate; ${remedy}`,
    ),
  );
}
