// `node run` and `node up --foreground`.
import type { Reporting } from "../../sys/log.ts";
import { requireUsableLocation } from "../backups/location.ts";
import { hasChildProcess } from "../process/child.ts";
import { type Transition, transitions } from "../rules/state.ts";
import { type NodeOptions, runNode } from "../run/node.ts";
import { requireFreePorts } from "../run/ports.ts";
import { withOwnKeys } from "../settings/s3-keys.ts";
import type { WantedNode } from "../settings/wanted.ts";
import type { NodeStore } from "../state/store.ts";
import { StoreWriter } from "../state/writer.ts";
import { refuseIfDialled } from "./mistakes.ts";
import { refuseBesideOtherEtcd } from "./other-etcd.ts";
import { permitsOf, saveSettings, warnOfLeftOut } from "./up.ts";

export interface ForegroundWish {
  /** Absent if the command line changes nothing. Such a start checks nothing that could keep the proxy down. */
  wanted?: WantedNode;
  /** It is the operator's own `node up`. */
  up: boolean;
  rejoin: boolean;
  /** Found a cluster beside another etcd. */
  force?: boolean;
}

export async function runInForeground(
  store: NodeStore,
  { wanted, up, rejoin, force = false }: ForegroundWish,
  options: NodeOptions & Reporting,
): ReturnType<typeof runNode> {
  if (wanted && up && !await store.exists()) await refuseBesideOtherEtcd(store, wanted, { ...options, force, rejoin });
  if (wanted) await prepareFolder(store, wanted, options);
  using _lock = await store.lockNode();
  if (wanted) {
    if (up && !await hasChildProcess(store)) await requireFreePorts(wanted.settings);
    using writer = await StoreWriter.open(store, options.log);
    const onlyRejoin: Transition = rejoin ? transitions.permitRejoin : (state) => state;
    await saveSettings(writer, wanted, up ? permitsOf(wanted, await store.hasData(), rejoin) : onlyRejoin);
  }
  return await runNode(store, options);
}

async function prepareFolder(store: NodeStore, wanted: WantedNode, options: NodeOptions & Reporting): Promise<void> {
  warnOfLeftOut(wanted, options.log);
  await refuseIfDialled(store, wanted.settings);
  await store.create();
  if (!wanted.newLocation) return;
  await requireUsableLocation(wanted.settings, { ...options, env: withOwnKeys(wanted, options.env), dryRun: false });
}
