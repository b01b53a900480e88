// Moves a whole run into namespaces of its own, where firewall rules and mounts cannot affect the machine.
import { fileURLToPath } from "node:url";
import { onPath } from "../../scripts/tools/store.ts";
import { tool } from "../../scripts/tools/tool.ts";
import { run, tether } from "./process.ts";

const MARK = "QUORATE_TEST_NAMESPACE";

/** The mark holds the namespace's identity, so a variable that leaks to the host does not count. */
export function inNamespace(): boolean {
  const mark = Deno.env.get(MARK);
  return mark !== undefined && mark === Deno.readLinkSync("/proc/self/ns/net");
}

/** A prefix that runs a command in a new namespace with only loopback, or undefined where none can be made. */
export async function namespacePrefix(): Promise<string[] | undefined> {
  const unshare = onPath("unshare");
  if (!unshare || Deno.uid() !== 0 || (await run(unshare, ["--net", "--mount", "true"])).code !== 0) return undefined;
  await tool("nft");
  const setUp = `"$0" link set lo up && ${MARK}=$(readlink /proc/self/ns/net) exec "$@"`;
  return [unshare, "--net", "--mount", "sh", "-c", setUp, await tool("ip")];
}

/**
 * Runs the current script again inside a new namespace and exits with its code. Returns true in that second run, and
 * false where no namespace can be made. Fetch tools first: the namespace has no network.
 */
export async function enterNamespace(): Promise<boolean> {
  if (inNamespace()) return true;
  const prefix = await namespacePrefix();
  if (!prefix) return false;
  const script = [Deno.execPath(), "run", "-A", fileURLToPath(Deno.mainModule), ...Deno.args];
  const [command, ...args] = [...tether(), ...prefix, ...script];
  const child = new Deno.Command(command, { args }).spawn();
  for (const signal of ["SIGINT", "SIGTERM"] as const) Deno.addSignalListener(signal, () => child.kill(signal));
  Deno.exit((await child.status).code);
}

/** Declares a test that needs the namespace. Without one it is skipped with the reason, or fails when CI=true. */
export function namespaceTest(name: string, fn: (t: Deno.TestContext) => Promise<void>): void {
  if (inNamespace()) return Deno.test(name, fn);
  const reason = "needs a network namespace: run `deno task test` as root on Linux";
  Deno.test({
    name: `${name} (${reason})`,
    ignore: Deno.env.get("CI") !== "true",
    fn() {
      throw new Error(`This test ${reason}`);
    },
  });
}
