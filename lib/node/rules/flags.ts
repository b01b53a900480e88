// Saved flags are words like `--peers=a,b`.

/** Those that only etcd is given, so that the rest of the node runs on while they change. */
const ONLY_FOR_ETCD = ["--etcd", "--etcd-arg"];

/** Those that decide how etcd or kine is started. */
const FOR_CHILD = [...ONLY_FOR_ETCD, "--role", "--kine", "--datastore-file", "--name", "--address", "--peers"];

function nameOf(word: string): string {
  return word.split("=")[0];
}

export function valuesOfFlag(flags: string[], name: string): string[] {
  return flags.filter((word) => nameOf(word) === name).map((word) => word.slice(name.length + 1));
}

/** Those given take the place of all of the same name. */
export function mergeFlags(saved: string[], given: string[], unset: string[] = []): string[] {
  const replaced = [...given.map(nameOf), ...unset];
  const kept = saved.filter((word) => !replaced.includes(nameOf(word)));
  return [...kept, ...given].sort((a, b) => +(nameOf(a) > nameOf(b)) - +(nameOf(a) < nameOf(b)));
}

export function withoutEtcdFlags(flags: string[]): string[] {
  return mergeFlags(flags, [], ONLY_FOR_ETCD);
}

export function childFlags(flags: string[]): string[] {
  return flags.filter((word) => FOR_CHILD.includes(nameOf(word)));
}
