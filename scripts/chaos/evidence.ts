// Keeps what is needed to understand a failed run.
import { join } from "node:path";
import { repositoryRoot } from "../tools/store.ts";
import { seconds, type Span } from "./history.ts";
import type { Scene } from "./scene.ts";

/** Faults and commands in order, with the wall-clock times that the logs use. */
function timeline({ history, epoch, monitor }: Scene): string {
  const nameOf = (id: string): string => monitor.everyone.find((member) => member.id === id)?.name ?? id;
  const entries: (Span & { text: string })[] = [
    ...history.faults.map((fault) => ({ ...fault, text: `${fault.kind} ${nameOf(fault.target)}` })),
    ...history.commands.map(({ name, args, code, output, start, end }) => ({
      start,
      end,
      text: `quorate ${name} ${args.map(nameOf).join(" ")}: exit ${code}\n${output}`.trim().replaceAll("\n", "\n    "),
    })),
  ];
  return entries.sort((a, b) => a.start - b.start).map(({ start, end, text }) =>
    `${new Date(epoch + start).toISOString()} ${seconds(start)} to ${seconds(end)} ${text}\n`
  ).join("");
}

/** Writes a new folder with the history, the logs and the given files, and returns its path. */
export function keepEvidence(
  scene: Scene,
  name: string,
  files: Record<string, string>,
  parent = join(repositoryRoot, ".artifacts"),
): string {
  Deno.mkdirSync(parent, { recursive: true });
  const folder = Deno.makeTempDirSync({ dir: parent, prefix: `${name}-` });
  const all = { ...files, "history.json": JSON.stringify(scene.history), "timeline.txt": timeline(scene) };
  for (const [file, text] of Object.entries(all)) Deno.writeTextFileSync(join(folder, file), text);
  for (const [name, text] of Object.entries(scene.logs())) Deno.writeTextFileSync(join(folder, `${name}.log`), text);
  return folder;
}
