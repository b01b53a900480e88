// Which Kubernetes resource a key belongs to. The API server leaves the group out of a built-in resource's key.

export interface Resource {
  name: string;
  /** Empty for the core group. Absent for a built-in resource that is newer than the table below. */
  group?: string;
}

const BUILT_IN: Record<string, string> = {
  "": "configmaps endpoints events limitranges namespaces nodes persistentvolumeclaims persistentvolumes pods " +
    "podtemplates replicationcontrollers resourcequotas secrets serviceaccounts services",
  "admissionregistration.k8s.io": "mutatingadmissionpolicies mutatingadmissionpolicybindings " +
    "mutatingwebhookconfigurations validatingadmissionpolicies validatingadmissionpolicybindings " +
    "validatingwebhookconfigurations",
  "apps": "controllerrevisions daemonsets deployments replicasets statefulsets",
  "autoscaling": "horizontalpodautoscalers",
  "batch": "cronjobs jobs",
  "certificates.k8s.io": "certificatesigningrequests clustertrustbundles podcertificaterequests",
  "coordination.k8s.io": "leasecandidates leases",
  "discovery.k8s.io": "endpointslices",
  "flowcontrol.apiserver.k8s.io": "flowschemas prioritylevelconfigurations",
  "internal.apiserver.k8s.io": "storageversions",
  "networking.k8s.io": "ingressclasses ingresses ipaddresses networkpolicies servicecidrs",
  "node.k8s.io": "runtimeclasses",
  "policy": "poddisruptionbudgets podsecuritypolicies",
  "rbac.authorization.k8s.io": "clusterrolebindings clusterroles rolebindings roles",
  "resource.k8s.io": "deviceclasses devicetaintrules resourceclaims resourceclaimtemplates resourceslices",
  "scheduling.k8s.io": "priorityclasses",
  "storage.k8s.io": "csidrivers csinodes csistoragecapacities storageclasses volumeattachments volumeattributesclasses",
  "storagemigration.k8s.io": "storageversionmigrations",
};
const GROUP_OF = new Map(
  Object.entries(BUILT_IN).flatMap(([group, names]) => names.split(" ").map((name) => [name, group] as const)),
);
const STORED_AS = new Map([
  ["controllers", "replicationcontrollers"],
  ["ingress", "ingresses"],
  ["minions", "nodes"],
  ["podsecuritypolicy", "podsecuritypolicies"],
]);
/** The API server's own records, which it stores in plain whatever the wildcards say. */
export const NEVER_ENCRYPTED: readonly string[] = ["masterleases", "peerserverleases", "ranges"];
export const USUAL_ROOT = "/registry/";

/** `root` is the operator's `--key-prefix` with its final slash, or empty. */
export function resourceOf(key: string, root: string): Resource | undefined {
  if (key.startsWith(USUAL_ROOT)) {
    const usual = resourceAt(key.slice(USUAL_ROOT.length));
    // A prefix of /registry/secrets is a short cut, but one of /registry/tenant is an API server's own.
    if (root.length <= USUAL_ROOT.length || usual?.group !== undefined) return usual;
  }
  return root === "" ? undefined : resourceAt(key.slice(root.length));
}

/** What the keys of the same resource start with. */
export function resourceFolder(key: string, root: string): string | undefined {
  const own = resourceOf(key, root);
  if (!own) return undefined;
  for (const { index } of key.matchAll(/\//g)) {
    const folder = key.slice(0, index + 1);
    const resource = resourceOf(folder, root);
    if (resource?.name === own.name && resource.group === own.group) return folder;
  }
}

/** The folder under the root that has a resource's objects. Nothing unless the table has that resource. */
export function builtInFolder({ name, group }: Resource): string | undefined {
  if (GROUP_OF.get(name) !== group) return undefined;
  if (name === "services" || name === "endpoints") return `services/${name === "services" ? "specs" : name}`;
  return [...STORED_AS].find(([, resource]) => resource === name)?.[0] ?? name;
}

/** `path` is a key without the root. */
export function resourceAt(path: string): Resource | undefined {
  const [first, second] = path.split("/", 2);
  if (first === "" || second === undefined) return undefined;
  if (first.includes(".")) return { group: first, name: second };
  const name = first === "services" && second === "endpoints" ? second : STORED_AS.get(first) ?? first;
  return { name, group: GROUP_OF.get(name) };
}

/** As an EncryptionConfiguration writes it: `secrets`, `deployments.apps`, `*.`, `*.*`. */
export function parseResource(text: string): Required<Resource> {
  const dot = text.indexOf(".");
  return dot < 0 ? { name: text, group: "" } : { name: text.slice(0, dot), group: text.slice(dot + 1) };
}

export function formatResource({ name, group }: Resource): string {
  return group || name === "*" ? `${name}.${group}` : name;
}
