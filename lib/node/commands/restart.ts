// `node restart`.
import { QuorateError } from "../../core/errors.ts";
import { printable } from "../../core/text.ts";
import { observeNode, refuseOlderNode } from "../control/client.ts";
import { connectAsNode } from "../pki/access.ts";
import { etcdVersionOf, findProgram, findRefusedFlag } from "../process/program.ts";
import { basisOf } from "../rules/change.ts";
import { valuesOfFlag } from "../rules/flags.ts";
import { isService } from "../service/systemd.ts";
import { requireVisibleToService } from "../service/unit.ts";
import type { NodeStore } from "../state/store.ts";
import { prepareDowngrade, settleDowngrade } from "./downgrade.ts";
import { checkRestart } from "./restart-checks.ts";
import { awaitAnswer, awaitServing, pendingChange, requestChange, type Watching } from "./waiting.ts";

export interface RestartOptions extends Watching {
  /** Default: the program that runs. */
  etcd?: string;
  patienceMs: number;
  allowOutage: boolean;
  force: boolean;
  downgrade: boolean;
  cancelDowngrade: boolean;
  dryRun: boolean;
  tempDir: string;
}

export interface Restarted {
  changed: boolean;
  clusterId?: string;
  name: string;
  program: string;
  version: string;
  previousVersion: string;
}

export async function restartEtcd(store: NodeStore, options: RestartOptions): Promise<Restarted> {
  const { allowOutage, force, patienceMs } = options;
  // Before the status, since the node may finish a killed command's request at any moment.
  const earlier = pendingChange(await store.readState());
  const seen = await observeNode(store);
  refuseOlderNode(seen);
  const status = seen.node === "absent" ? undefined : seen.status;
  using cluster = await connectAsNode(store, options);
  if (!status?.program || !status.etcdVersion || !cluster) {
    throw new QuorateError("refused", 'this node runs no etcd at the moment; see "quorate node status"');
  }
  const { name, etcdVersion: previousVersion } = status;
  const program = await findProgram(options.etcd ?? status.program, "--etcd", options.env);
  if (await isService(store)) requireVisibleToService(await Deno.realPath(program), "the program");
  const version = await etcdVersionOf(program, store);
  const same = program === status.program && version === previousVersion;
  const resumes = earlier?.program === program;
  const changed = resumes || !same || (options.etcd === undefined && !options.cancelDowngrade);
  const change = { from: previousVersion, to: version };
  const goesBack = options.downgrade && !same;
  if (changed && !resumes) {
    await checkRestart(cluster, { name, change: same || goesBack ? undefined : change, allowOutage, force }, options);
    if (goesBack) await requireSavedArgsFit(store, program);
    if (goesBack) await prepareDowngrade(cluster, change, options);
  }
  const cancelled = !options.downgrade && !resumes && await settleDowngrade(cluster, change, options);
  if (!options.dryRun) {
    const wish = {
      basis: basisOf((await store.readState()).flags),
      program,
      newProcess: false,
      allowOutage,
      force,
      patienceMs,
    };
    if (resumes) await awaitAnswer(store, earlier.id, options);
    else if (changed) {
      await requestChange(store, wish, options).catch((error) => {
        if (goesBack) {
          options.log.warn(
            'the downgrade is still under way; run this again, or give it up with "quorate node restart --cancel-downgrade"',
          );
        }
        throw error;
      });
    }
    await awaitServing(store, { sinceMs: 0 }, options);
  }
  return { changed: changed || cancelled, clusterId: cluster.id, name, program, version, previousVersion };
}

/** Before the whole cluster is told to go back. */
async function requireSavedArgsFit(store: NodeStore, program: string): Promise<void> {
  const refused = await findRefusedFlag(program, valuesOfFlag((await store.readState()).flags, "--etcd-arg"), store);
  if (!refused) return;
  throw new QuorateError(
    "refused",
    printable(`that etcd does not take this node's --etcd-arg (${refused.why}); take that away first`),
  );
}
