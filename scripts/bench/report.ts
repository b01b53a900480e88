// The benchmark's results as Markdown.
import { cpus, loadavg, totalmem } from "node:os";
import { formatSize } from "../../lib/core/units.ts";
import { mustRun } from "../../tests/rig/process.ts";
import { quorate } from "../../tests/rig/quorate.ts";
import { defaultEtcd } from "../tools/etcd.ts";
import { tool } from "../tools/tool.ts";
import type { Figure } from "./figure.ts";

export async function describeMachine(): Promise<string> {
  const haproxy = await tool("haproxy").then((path) => mustRun(path, ["-v"])).catch(() => undefined);
  const versions = [
    (await quorate(["--version"])).stdout.trim(),
    `Deno ${Deno.version.deno}`,
    `etcd ${(await defaultEtcd()).version}`,
    `HAProxy ${haproxy?.stdout.match(/version ([\d.]+)/)?.[1] ?? "not found"}`,
  ];
  return [
    `- ${cpus().length} cores of ${cpus()[0].model}, ${formatSize(totalmem())} of memory, Linux ${Deno.osRelease()}`,
    `- ${versions.join(", ")}`,
    `- ${new Date().toISOString().slice(0, 10)}, load average ${loadavg()[0].toFixed(1)} at the start`,
  ].join("\n");
}

export function figureTable(figures: Figure[]): string {
  const peers = [...new Set(figures.flatMap((figure) => Object.keys(figure.peers)))];
  const header = ["measure", "quorate", ...peers, "target", "met"];
  const rows = figures.map((figure) => [
    figure.measure,
    figure.quorate,
    ...peers.map((peer) => figure.peers[peer] ?? ""),
    figure.target ?? "",
    figure.met === undefined ? "" : figure.met ? "yes" : "**no**",
  ]);
  return [header, header.map(() => "---"), ...rows]
    .map((cells) => `| ${cells.map((cell) => cell.replaceAll("|", "\\|")).join(" | ")} |`).join("\n");
}
