import { QuorateError } from "../../../core/errors.ts";
import { findPresets } from "../../../discovery/presets/preset.ts";
import { findToken } from "../../../discovery/sources/token.ts";
import type { BootstrapJob } from "../../../k3s/bootstrap.ts";
import type { Context } from "../../context.ts";
import { type Flag, required, text } from "../../flags.ts";

export const serverDirFlag: Flag<string> = required(text("DIR", "the server folder, like /var/lib/rancher/k3s/server"));

export async function bootstrapJob(context: Context, dir: string): Promise<BootstrapJob> {
  const { globals, host: { env }, log, signal } = context;
  const token = await context.reading(findToken(globals, env, await findPresets(globals, env), dir));
  if (token.bearer) {
    throw new QuorateError("usage", `${token.origin} holds a token for joining agents; give the server token`);
  }
  return { dir, token, cluster: () => context.clusterToRead(), log, signal };
}
