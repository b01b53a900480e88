// The variables that the node's service gets, as far as they can be told before it runs.
import { join } from "node:path";
import { parseEnvironmentFile } from "../../core/environment-file.ts";
import { readInputText } from "../../sys/files.ts";
import { ENVIRONMENT_FILE, NODE_UNIT, SERVICE_HOME } from "./unit.ts";

const DROP_INS = `/etc/systemd/system/${NODE_UNIT}.d`;

/** From its own file, and from the operator's drop-ins. As in systemd, the files win. */
export async function serviceEnvironment(): Promise<Record<string, string>> {
  const read = (path: string): Promise<string> => readInputText(path, "the file").catch(() => "");
  const names = await Array.fromAsync(Deno.readDir(DROP_INS), ({ name }) => name).catch((): string[] => []);
  const texts = await Promise.all(
    names.filter((name) => name.endsWith(".conf")).sort().map((name) => read(join(DROP_INS, name))),
  );
  const valuesOf = (setting: string): string[] =>
    [...texts.join("\n").matchAll(new RegExp(`^\\s*${setting}\\s*=(.*)$`, "gm"))].map(([, value]) => value.trim());
  const assignments = valuesOf("Environment").flatMap((line) => line.match(/(?:"[^"]*"|'[^']*'|\S)+/g) ?? [])
    .map((word) => word.replace(/["']/g, ""));
  const files = [ENVIRONMENT_FILE, ...valuesOf("EnvironmentFile").map((path) => path.replace(/^-/, ""))];
  const all = [...assignments, ...await Promise.all(files.map(read))];
  return { HOME: SERVICE_HOME, ...parseEnvironmentFile(all.join("\n")) };
}
