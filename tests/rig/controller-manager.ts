// A real kube-controller-manager, with its garbage collector, beside an API server.
import { tool } from "../../scripts/tools/tool.ts";
import type { Apiserver } from "./apiserver.ts";
import { type Child, spawn } from "./process.ts";

/** The collector looks for new definitions only every 30 s, so create them first. */
export async function startControllerManager(api: Apiserver): Promise<Child> {
  return spawn(await tool("kube-controller-manager"), [
    `--kubeconfig=${api.writeKubeconfig("token")}`,
    "--secure-port=0",
    "--leader-elect=false",
    "--kube-api-qps=200",
    "--kube-api-burst=200",
    // With one worker, it takes its queue in order.
    "--concurrent-gc-syncs=1",
  ]);
}
