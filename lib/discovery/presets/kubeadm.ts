import { dirname, join } from "node:path";
import { QuorateError } from "../../core/errors.ts";
import { textAt } from "../../core/json.ts";
import { quote } from "../../core/text.ts";
import type { TlsPaths } from "../../net/tls-files.ts";
import { readDocument } from "../document.ts";
import { anyPresent, dialable, isPresent, type Layout, LOCAL_TLS_MEMBER, memberEndpoints } from "./layout.ts";
import { pathOnNode, podFlags } from "./pod.ts";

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
  const fileIn = (pod: unknown, container: string, flag: string): string | undefined => {
    const written = podFlags(pod, container).get(flag);
    const path = written && pathOnNode(pod, container, written);
    return path?.startsWith(`${KUBEADM_DIR}/`) ? join(dir, path.slice(KUBEADM_DIR.length)) : path;
  };

  if (await isPresent(join(dir, ETCD_MANIFEST))) {
    const pod = await readDocument(join(dir, ETCD_MANIFEST), "the etcd manifest");
    const flags = podFlags(pod, "etcd");
    // The annotation does not follow an operator's override of the flag.
    const annotated = textAt(pod, "metadata", "annotations", CLIENT_URLS_ANNOTATION);
    if (annotated && !flags.has("advertise-client-urls")) flags.set("advertise-client-urls", annotated);
    return {
      endpoints: memberEndpoints((name) => flags.get(name)),
      tls: await stackedTls(dir, fileIn(pod, "etcd", "trusted-ca-file")),
    };
  }
  const manifest = join(dir, APISERVER_MANIFEST);
  if (!await isPresent(manifest)) return { endpoints: [LOCAL_TLS_MEMBER], tls: await stackedTls(dir) };

  const pod = await readDocument(manifest, "the API server's manifest");
  const [cacert, cert, key] = ["cafile", "certfile", "keyfile"].map((name) =>
    fileIn(pod, "kube-apiserver", `etcd-${name}`)
  );
  const endpoints = dialable(podFlags(pod, "kube-apiserver").get("etcd-servers"), (cacert ?? cert) !== undefined);
  if (endpoints.length === 0) {
    throw new QuorateError(
      "usage",
      `${quote(manifest)} has no usable --etcd-servers; repair it, or give --preset none`,
    );
  }
  return { endpoints, tls: { cacert, cert, key } };
}

/** Where on this node its own member keeps its data, and its log if that is apart. Nothing, with external etcd. */
export async function stackedFolders(dir: string): Promise<{ dataDir: string; walDir?: string } | undefined> {
  // The recovery steps move the manifest aside.
  const path = join(dir, await isPresent(join(dir, ETCD_MANIFEST)) ? ETCD_MANIFEST : "stopped/etcd.yaml");
  if (!await isPresent(path)) return undefined;
  const pod = await readDocument(path, "the etcd manifest");
  const flags = podFlags(pod, "etcd");
  const [dataDir, walDir] = ["data-dir", "wal-dir"].map((name) => flags.get(name))
    .map((folder) => folder && pathOnNode(pod, "etcd", folder));
  return dataDir ? { dataDir, walDir: walDir === join(dataDir, "member/wal") ? undefined : walDir } : undefined;
}

/** The client certificates lie beside the CA, unless that has been moved or replaced by a bundle. */
async function stackedTls(dir: string, cacert: string = join(dir, ETCD_CA)): Promise<TlsPaths> {
  const identities = [dirname(cacert), dirname(join(dir, ETCD_CA))]
    .flatMap((folder) => [join(folder, "healthcheck-client"), join(folder, "../apiserver-etcd-client")]);
  const present = await Promise.all(identities.map((identity) => isPresent(`${identity}.crt`)));
  const identity = identities[Math.max(0, present.indexOf(true))];
  return { cacert, cert: `${identity}.crt`, key: `${identity}.key` };
}

/** What its member is started with from now on. Nothing, with external etcd. */
export async function stackedFlags(dir: string): Promise<Map<string, string> | undefined> {
  const path = join(dir, ETCD_MANIFEST);
  return await isPresent(path) ? podFlags(await readDocument(path, "the etcd manifest"), "etcd") : undefined;
}
