// A static pod's manifest, read as kubelet and the program in it read it.
import { join } from "node:path";
import { listAt, textAt } from "../../core/json.ts";

/** Each use of such a flag adds to it. Of any other, the last wins. */
const LIST_FLAGS = ["etcd-servers"];

function containerOf(pod: unknown, name: string): unknown {
  const containers = listAt(pod, "spec", "containers");
  return containers.find((each) => textAt(each, "name") === name) ?? containers[0];
}

/** The flags of a pod's main container, written as `--name=value` or as two words, or for etcd as its variables. */
export function podFlags(pod: unknown, containerName: string): Map<string, string> {
  const container = containerOf(pod, containerName);
  const env = new Map(listAt(container, "env").map((each) => [textAt(each, "name") ?? "", textAt(each, "value")]));
  const words = [...listAt(container, "command"), ...listAt(container, "args")]
    .map((word) => (textAt(word) ?? "").replace(/\$\((\w+)\)/g, (written, name) => env.get(name) ?? written));
  return flagsIn(words, containerName === "etcd" ? env : new Map());
}

/** `env` has etcd's variables, which its flags outrank. A switch is "true". */
export function flagsIn(words: string[], env: Map<string, string | undefined>): Map<string, string> {
  const flags = new Map<string, string>();
  const set = (written: string, value: string | undefined): void => {
    const name = written.replaceAll("_", "-");
    const earlier = LIST_FLAGS.includes(name) ? flags.get(name) : undefined;
    const all = [earlier, value].filter(Boolean).join(",");
    if (all) flags.set(name, all);
    else flags.delete(name);
  };
  for (const [name, value] of env) {
    if (name.startsWith("ETCD_")) set(name.slice(5).toLowerCase(), value);
  }
  words.forEach((word, index) => {
    const [, name, inline] = /^--?(\w[\w-]*)(?:=(.*))?$/s.exec(word) ?? [];
    const next = words[index + 1];
    if (name) set(name, inline ?? (next === undefined || next.startsWith("-") ? "true" : next));
  });
  return flags;
}

/** Where on the node a path in the container lies. */
export function pathOnNode(pod: unknown, containerName: string, path: string): string {
  const inner = join(path, "/");
  const mounts = listAt(containerOf(pod, containerName), "volumeMounts").flatMap((mount) => {
    const at = join(textAt(mount, "mountPath") ?? "?", "/");
    const volume = listAt(pod, "spec", "volumes").find((each) => textAt(each, "name") === textAt(mount, "name"));
    const source = textAt(volume, "hostPath", "path");
    return source && inner.startsWith(at) ? [{ at, source: join(source, textAt(mount, "subPath") ?? "") }] : [];
  });
  const [deepest] = mounts.sort((a, b) => b.at.length - a.at.length);
  return (deepest ? join(deepest.source, inner.slice(deepest.at.length)) : inner).replace(/(?<=.)\/+$/, "");
}
