// Calls to systemd.
import { QuorateError } from "../../core/errors.ts";
import { printable } from "../../core/text.ts";
import type { Environment } from "../../discovery/choose.ts";
import { NODE_UNIT } from "./unit.ts";

export async function runTool(
  argv: string[],
  env: Environment,
): Promise<{ success: boolean; printed: string; said: string }> {
  const command = new Deno.Command(argv[0], {
    args: argv.slice(1),
    clearEnv: true,
    env: { PATH: env.PATH ?? "/usr/bin:/bin" },
  });
  const { success, stdout, stderr } = await command.output();
  const [printed, said] = [stdout, stderr].map((bytes) => printable(new TextDecoder().decode(bytes).trim()));
  return { success, printed, said };
}

export async function mustRunTool(argv: string[], env: Environment): Promise<void> {
  const { success, said } = await runTool(argv, env);
  if (!success) throw new QuorateError("failed", `${argv.slice(0, 2).join(" ")} failed: ${said}`);
}

export function startService(env: Environment): Promise<void> {
  return mustRunTool(["systemctl", "start", "--no-block", NODE_UNIT], env);
}

export function stopService(env: Environment): Promise<void> {
  return mustRunTool(["systemctl", "stop", NODE_UNIT], env);
}

/** The ID of systemd's job, from the order to start until the node is ready. Each try after a failure has a new one. */
export async function startJob(env: Environment): Promise<string | undefined> {
  const { printed } = await runTool(["systemctl", "list-jobs", "--no-legend", "--full", NODE_UNIT], env);
  return /^(\d+) +\S+ +(re)?start /.exec(printed)?.[1];
}

export async function unitIs(state: "active" | "enabled", unit: string, env: Environment): Promise<boolean> {
  return (await runTool(["systemctl", `is-${state}`, "--quiet", "--", unit], env)).success;
}

/** Empty, for a unit that is not there. */
export async function unitProperty(unit: string, name: string, env: Environment): Promise<string> {
  return (await runTool(["systemctl", "show", "--value", `--property=${name}`, "--", unit], env)).printed;
}
