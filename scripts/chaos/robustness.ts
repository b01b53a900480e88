// One run of etcd's own traffic and checker, through three proxies under faults.
import { after } from "../../lib/sys/time.ts";
import { lastLines, spawn } from "../../tests/rig/process.ts";
import { tool } from "../tools/tool.ts";
import { keepEvidence } from "./evidence.ts";
import { disturbMember, disturbProxy, requireRunning } from "./members/faults.ts";
import { startStage } from "./members/stage.ts";
import type { PlantedBug } from "./planted.ts";
import { isOneOf, type MemberFault, PROXY_FAULTS, type Step } from "./schedule.ts";

export interface RobustnessPlan {
  traffic: "etcd" | "kubernetes";
  durationMs: number;
  lanes: Step[][];
  planted?: PlantedBug[];
  artifacts?: string;
}

export interface RobustnessOutcome {
  faults: number;
  successes: number;
  failures: number;
  events: number;
  problems: string[];
  evidence?: string;
}

export async function runRobustness(plan: RobustnessPlan): Promise<RobustnessOutcome> {
  const { traffic, durationMs, lanes, planted, artifacts } = plan;
  // The checker allows no writes but its own.
  await using stage = await startStage({ members: 3, proxies: 3, tls: false, planted, proxyFlags: ["--no-register"] });
  const endpoints = stage.entrances.map(({ url }) => url).join();
  const dataDirs = stage.cluster.members.map(({ dataDir }) => dataDir);
  await using checker = spawn(await tool("robustness"), ["-traffic", traffic, "-endpoints", endpoints, ...dataDirs]);
  await checker.waitForLog("calling");
  const cancelEnd = after(durationMs, () => stage.end());
  const perform = (step: Step): Promise<void> =>
    isOneOf(PROXY_FAULTS, step.action)
      ? disturbProxy(stage, step.action, step)
      : disturbMember(stage, step.action as MemberFault, step);
  await Promise.all(lanes.map((steps) => stage.runLane(steps, perform)));
  cancelEnd();
  stage.proxies.forEach(requireRunning);
  checker.signal("SIGTERM");
  const { code, signal, stdout, stderr } = await checker.exit;
  const {
    checks = { run: `${signal ?? `exit ${code}`}: ${/^panic: .*/m.exec(stderr)?.[0] ?? lastLines(stderr, 5)}` },
    successes = 0,
    failures = 0,
    events = 0,
  } = code === 0 ? JSON.parse(stdout) : {};
  const failed = Object.entries(checks).filter(([, result]) => result !== "Success");
  const problems = [...failed.map(([name, result]) => `${name}: ${result || "not checked"}`), ...stage.history.mishaps];
  if (successes < failures) {
    problems.push(`${failures} of ${successes + failures} calls failed, so the run proves little`);
  }
  const files = { "verdict.txt": `${problems.join("\n")}\n`, "checker.log": stderr };
  const evidence = problems.length > 0 ? keepEvidence(stage, `robustness-${traffic}`, files, artifacts) : undefined;
  return { faults: stage.history.faults.length, successes, failures, events, problems, evidence };
}
