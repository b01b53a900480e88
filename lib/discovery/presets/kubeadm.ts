import { dirname, join } from "node:path";
import { QuorateError } from "../../core/errors.ts";
import { listAt, textAt } from "../../core/json.ts";
import { quote } from "../../core/text.ts";
import type { TlsPaths } from "../../net/tls-files.ts";
import { readDocument } from "../document.ts";
import { anyPresent, dialable, isPresent, type Layout, LOCAL_TLS_MEMBER, memberEndpoints } from "./layout.ts";

export const KUBEADM_DIR = "/etc/kubernetes";
export const CLIENT_URLS_ANNOTATION = "kubeadm.kubernetes.io/etcd.advertise-client-urls";

const ETCD_MANIFEST = "manifests/etcd.yaml";
const APISERVER_MANIFEST = "manifests/kube-apiserver.yaml";
const ETCD_CA = "pki/etcd/ca.crt";

/** A worker node has the folder too, but none of these. */
export function hasKubeadm(dir: string): Promise<boolean> {
  return anyPresent([ETCD_MANIFEST, APISERVER_MANIFEST, ETCD_CA].map((path) => join(dir, path)));
}

export async function kubeadmLayout(dir: string): Promise<Layout> {
  // The manifests name files by their place on the node, and `dir` may be a copy or a mount of that.
  const rebased = (path: string | undefined): string | undefined =>
    path?.startsWith(`${KUBEADM_DIR}/`) ? join(dir, path.slice(KUBEADM_DIR.length)) : path;

  if (await isPresent(join(dir, ETCD_MANIFEST))) {
    const pod = await readDocument(join(dir, ETCD_MANIFEST), "the etcd manifest");
    const flags = podFlags(pod, "etcd");
    // The annotation does not follow an operator's override of the flag.
    const annotated = textAt(pod, "metadata", "annotations", CLIENT_URLS_ANNOTATION);
    if (annotated && !flags.has("advertise-client-urls")) flags.set("advertise-client-urls", annotated);
    return {
      endpoints: memberEndpoints((name) => flags.get(name)),
      tls: await stackedTls(rebased(flags.get("trusted-ca-file")) ?? join(dir, ETCD_CA)),
    };
  }
  const manifest = join(dir, APISERVER_MANIFEST);
  if (!await isPresent(manifest)) return { endpoints: [LOCAL_TLS_MEMBER], tls: await stackedTls(join(dir, ETCD_CA)) };

  const flags = podFlags(await readDocument(manifest, "the API server's manifest"), "kube-apiserver");
  const [cacert, cert, key] = ["etcd-cafile", "etcd-certfile", "etcd-keyfile"].map((name) => rebased(flags.get(name)));
  const endpoints = dialable(flags.get("etcd-servers"), (cacert ?? cert) !== undefined);
  if (endpoints.length === 0) {
    throw new QuorateError(
      "usage",
      `${quote(manifest)} has no usable --etcd-servers; repair it, or give --preset none`,
    );
  }
  return { endpoints, tls: { cacert, cert, key } };
}

/** Where on this node its own member keeps its data. Nothing, with external etcd. */
export async function stackedDataDir(dir: string): Promise<string | undefined> {
  // The recovery steps move the manifest aside.
  const path = join(dir, await isPresent(join(dir, ETCD_MANIFEST)) ? ETCD_MANIFEST : "stopped/etcd.yaml");
  if (!await isPresent(path)) return undefined;
  const pod = await readDocument(path, "the etcd manifest");
  const volume = listAt(pod, "spec", "volumes").find((each) => textAt(each, "name") === "etcd-data");
  return (textAt(volume, "hostPath", "path") ?? podFlags(pod, "etcd").get("data-dir"))?.replace(/(?<=.)\/+$/, "");
}

async function stackedTls(cacert: string): Promise<TlsPaths> {
  const own = join(dirname(cacert), "healthcheck-client");
  const apiservers = join(dirname(cacert), "..", "apiserver-etcd-client");
  const identity = !await isPresent(`${own}.crt`) && await isPresent(`${apiservers}.crt`) ? apiservers : own;
  return { cacert, cert: `${identity}.crt`, key: `${identity}.key` };
}

/** The flags of a pod's main container, written as `--name=value` or as two words. The last use wins. */
export function podFlags(pod: unknown, containerName: string): Map<string, string> {
  const containers = listAt(pod, "spec", "containers");
  const container = containers.find((each) => textAt(each, "name") === containerName) ?? containers[0];
  const words = [...listAt(container, "command"), ...listAt(container, "args")].map((word) => textAt(word) ?? "");
  const flags = new Map<string, string>();
  words.forEach((word, index) => {
    const [, name, inline] = /^--([\w-]+)(?:=(.*))?$/s.exec(word) ?? [];
    const value = inline ?? words[index + 1];
    if (name && value && !value.startsWith("--")) flags.set(name, value);
  });
  return flags;
}
