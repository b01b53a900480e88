import { QuorateError } from "../../../core/errors.ts";
import { quote } from "../../../core/text.ts";
import { isFlag, own } from "../../../discovery/choose.ts";
import { findNodeDir } from "../../../discovery/presets/node.ts";
import { findPresets } from "../../../discovery/presets/preset.ts";
import { NodeStore } from "../../../node/state/store.ts";
import type { Context } from "../../context.ts";
import { duration, toggle, withDefault } from "../../flags.ts";

/** For a command that may wait for every other node's turn. */
export const ROLLING_MS = 1_800_000;

export const allowOutageFlag = toggle(
  "restart even with only two voters, under NOSPACE (one node at a time), or while clients fail their handshakes",
);

export const twoVotersFlag = toggle("accept that a cluster of two voters stops while one of them restarts");

/** For `node take-over` and `node hand-back`. */
export const switchFlags = {
  giveUpAfter: withDefault(duration("how long the member gets to serve, before the command goes back", 1000), "3m"),
  allowOutage: toggle("restart the member even with only two voters, or while clients fail their handshakes"),
};

export async function storeOf({ globals }: Context): Promise<NodeStore> {
  return new NodeStore(globals.nodeDir ?? globals.presetDir ?? await findNodeDir());
}

/** The variable alone does not outrank a preset. */
export function namesNodeFolder({ globals, host }: Context): boolean {
  return isFlag(own(globals, "nodeDir", host.env));
}

/** For a command that works on any machine: the managed node that it runs beside, unless another preset is named. */
export async function presetNodeStore(context: Context): Promise<NodeStore | undefined> {
  if (namesNodeFolder(context)) return await existingStore(context);
  const [preset] = await findPresets(context.globals, context.host.env);
  return preset?.name === "node" ? new NodeStore(preset.dir) : undefined;
}

export async function existingStore(context: Context): Promise<NodeStore> {
  const store = await storeOf(context);
  if (await store.exists()) return store;
  throw new QuorateError(
    "not-found",
    `there is no node in ${quote(store.path)}; see "quorate node up", or check --node-dir`,
  );
}
