// What `node up` does to bring the service to the wanted settings. A dry run prints the steps.
import { commandLine } from "../../core/steps.ts";
import { valuesOfFlag } from "./flags.ts";
import { digestOf, type SavedState } from "./state.ts";

export const RESTART_IN_TURN = "quorate maintenance run --self -- systemctl restart quorate-node && quorate node up";

export interface UpFacts {
  state: SavedState;
  savedDigest: string;
  wanted: { digest: string; role: string; program: string; rejoin: boolean; switchesToken: boolean };
  /** The operator's `node up` allows something that the state does not allow yet. */
  newPermits: boolean;
  hasData: boolean;
  /** Absent while no node runs. */
  node?: { state: string; failure?: string; digest: string; ranEtcd: boolean; takesRequests: boolean };
  /** A quorum has its member up. Only asked for a rejoin. */
  memberUp?: boolean;
  /** etcd or kine runs, with or without a node. */
  childRuns: boolean;
  service: { installed: boolean; starting: boolean; stale: boolean };
}

export type UpStep =
  | "remove-member"
  | "withdraw-request"
  | "stop-service"
  | "save-settings"
  | "install-service"
  | "request-change"
  | "start-service";

export const UP_STEP_WORDS: Record<UpStep, string> = {
  "remove-member": "remove this node's member",
  "withdraw-request": "take back an earlier command's settings, which still wait for their turn",
  "stop-service": "stop the service",
  "save-settings": "save the settings",
  "install-service": "install the service",
  "request-change": "have the node try the new settings",
  "start-service": "start the service",
};

export type UpPlan =
  | { refusal: string }
  /** etcd runs without its node, which must take it over before anything else is decided. */
  | { revive: true }
  | { steps: UpStep[]; changed: boolean; rejoin: boolean };

export function planUp(facts: UpFacts): UpPlan {
  const { node, service, wanted } = facts;
  if (node && !service.installed) return { refusal: "this node runs in the foreground; stop that first" };
  if (!node && facts.childRuns && service.installed) return { revive: true };
  const rejoin = wanted.rejoin && node?.state !== "serving" && !facts.memberUp;
  const removal: UpStep[] = wanted.role === "proxy" && facts.hasData ? ["remove-member"] : [];
  const plan = isLive(facts) && !rejoin && !wanted.switchesToken ? whileLive(facts) : whileIdle(facts, rejoin);
  return "refusal" in plan ? plan : { ...plan, steps: [...removal, ...plan.steps], rejoin };
}

type Steps = { refusal: string } | { steps: UpStep[]; changed: boolean };

/** It serves, or has a member that runs or is between two runs. One that keeps ending has no `failure` of the node's own. */
function isLive({ node, childRuns, hasData, state }: UpFacts): boolean {
  if (!node || (node.state === "failed" && node.failure === undefined)) return false;
  if (childRuns || node.state === "serving") return true;
  const mayRestart = node.takesRequests && ["starting", "waiting"].includes(node.state);
  return mayRestart && (state.trial !== undefined || (hasData && state.phase.name === "member"));
}

function whileLive({ node, state: { flags, request, trial }, savedDigest, wanted, service }: UpFacts): Steps {
  const { digest, ranEtcd, takesRequests } = node!;
  const [program] = valuesOfFlag(flags, "--etcd");
  if (wanted.role === "etcd" && ranEtcd && program !== wanted.program) {
    const command = commandLine("quorate", "node", "restart", "--etcd", wanted.program);
    return { refusal: `this node runs ${commandLine(program)}; to change that, with its checks, run: ${command}` };
  }
  const onTrial = trial?.failure === undefined ? trial?.change.settings : undefined;
  if (onTrial && digestOf(onTrial) !== wanted.digest) {
    return { refusal: "the node is trying other settings; run this again once it serves" };
  }
  // A secret's file may have changed under the running node.
  const differs = savedDigest !== wanted.digest || (!trial && digest !== "" && digest !== wanted.digest);
  if (differs && !takesRequests) {
    return { refusal: `the running node is an older quorate, which takes no requests; first run: ${RESTART_IN_TURN}` };
  }
  if (differs || (service.stale && takesRequests)) {
    return { steps: ["request-change", "install-service", "start-service"], changed: true };
  }
  const withdrawal: UpStep[] = request?.settings ? ["withdraw-request"] : [];
  return {
    steps: [...withdrawal, "install-service", "start-service"],
    changed: service.stale || withdrawal.length > 0,
  };
}

/** With no etcd that may be part of a quorum, the service can be stopped at once. */
function whileIdle(facts: UpFacts, rejoin: boolean): Steps {
  const { node, service, wanted, state } = facts;
  const pending = (state.request ?? state.trial?.change)?.settings !== undefined;
  const asSaved = facts.savedDigest === wanted.digest && !facts.newPermits && !rejoin && !service.stale && !pending;
  // To begin a slow start again at each rerun could keep it from ever ending.
  const underWay = node ? !["failed", "out", "stopped"].includes(node.state) : service.starting;
  if (asSaved && underWay) return { steps: ["install-service", "start-service"], changed: false };
  const stop: UpStep[] = service.installed ? ["stop-service"] : [];
  return { steps: [...stop, "save-settings", "install-service", "start-service"], changed: true };
}
