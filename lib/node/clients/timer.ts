// What runs the renewals: root's timer beside the service, or a node in the foreground by itself.
import { messageOf } from "../../core/errors.ts";
import { renewalPeriodMs } from "../../core/renewal.ts";
import { type Logger, noProgress, rateLimited } from "../../sys/log.ts";
import { sleepUnlessAborted } from "../../sys/time.ts";
import { installRenewalTimer } from "../service/renewal-timer.ts";
import { isService, serviceProgram } from "../service/systemd.ts";
import type { NodeStore } from "../state/store.ts";
import { renewClients } from "./renew.ts";
import { readRenewalList } from "./renewal-list.ts";

const LOOK_EVERY_MS = 1000;
const WARN_EVERY_MS = 600_000;

/** Gives the service a timer that fits the list. It runs the service's quorate, since ours may be a passing copy. */
export async function followRenewalList(store: NodeStore, env: Record<string, string>): Promise<void> {
  const program = Deno.uid() === 0 ? await serviceProgram(store) : undefined;
  // `doctor` names the clients of a list that cannot be used.
  const clients = program ? await readRenewalList(store).catch(() => []) : [];
  if (clients.length === 0) return;
  await installRenewalTimer({ program: program!, nodeDir: store.path, everyMs: renewalPeriodMs(clients) }, env);
}

/** It never rejects. A list that is another user's is left to that user. */
export async function keepRenewing(
  store: NodeStore,
  env: Record<string, string>,
  log: Logger,
  signal: AbortSignal,
): Promise<void> {
  if (await isService(store)) return;
  const sparingly = rateLimited(log, 3, WARN_EVERY_MS);
  for (let ranAt = performance.now(); await sleepUnlessAborted(LOOK_EVERY_MS, signal);) {
    const clients = await readRenewalList(store).catch(() => []);
    if (clients.length === 0) ranAt = performance.now();
    if (performance.now() - ranAt < renewalPeriodMs(clients)) continue;
    const errors = await renewClients(store, { env, log, signal, progress: noProgress, dryRun: false })
      .then((renewals) => renewals.flatMap(({ error }) => error ?? []), (error) => [error]);
    for (const error of signal.aborted ? [] : errors) sparingly.warn(`a client was not renewed: ${messageOf(error)}`);
    ranAt = performance.now();
  }
}
