// Runs quorate on a made-up node: in a mount namespace of its own, with a folder's `etc` and `var/lib` in their places.
import { type Result, run, type RunOptions } from "./process.ts";
import { quorateBinary } from "./quorate.ts";
import type { TempFolder } from "./temp.ts";

/** Presets are detected here, since nothing of the machine's own can be found. Use it in a `namespaceTest`. */
export function runOnNode(root: TempFolder, program: string, args: string[], options?: RunOptions): Promise<Result> {
  for (const path of ["etc", "var/lib"]) Deno.mkdirSync(root.file(path), { recursive: true });
  const script = 'mount -n --bind "$0/var/lib" /var/lib && mount -n --bind "$0/etc" /etc && exec "$@"';
  return run("unshare", ["--mount", "sh", "-c", script, root.path, program, ...args], options);
}

export function quorateOnNode(root: TempFolder, args: string[], options?: RunOptions): Promise<Result> {
  return runOnNode(root, quorateBinary(), args, options);
}

/** Writes kubeadm's configuration with these cluster settings, and gives its path. It refuses a loopback address. */
export function writeKubeadmConfig(root: TempFolder, nodeName: string, settings: string): string {
  return root.write(
    "kubeadm.yaml",
    `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: { advertiseAddress: 192.0.2.1 }
nodeRegistration: { name: ${nodeName}, criSocket: "unix://${root.file("cri.sock")}" }
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.0
${settings}`,
  );
}
