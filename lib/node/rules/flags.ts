// Saved flags are words like `--peers=a,b`.

/** Those that only etcd is given, so that the rest of the node runs on while they change. */
const ONLY_FOR_ETCD = ["--etcd", "--etcd-arg"];

export const GIVEN_FILE_FLAGS = [
  ...["member", "peer"].flatMap((side) => ["cert", "key", "cacert"].map((part) => `--${side}-${part}`)),
  "--insecure-http",
];
export const FOLDER_FLAGS = ["--data-dir", "--wal-dir"];
/** Those that say which member this is, where it is, and what it runs as. */
export const MEMBER_FLAGS = [
  ...["--name", "--address", "--bind-address", "--client-address", "--client-port", "--peer-port", "--etcd-user"],
  ...FOLDER_FLAGS,
  ...GIVEN_FILE_FLAGS,
];
/** Those that decide how etcd or kine is started. */
const FOR_CHILD = [...ONLY_FOR_ETCD, ...MEMBER_FLAGS, "--role", "--kine", "--datastore-file", "--peers"];

export function nameOfFlag(word: string): string {
  return word.split("=")[0];
}

/** Without their dashes. */
export function etcdArgNames(etcdArgs: string[]): string[] {
  return etcdArgs.map((arg) => nameOfFlag(arg).slice(2));
}

export interface FlagChange {
  flag: string;
  before: string[];
  after: string[];
}

/** With `among`, only of those flags. */
export function changedFlags(before: string[], after: string[], among?: string[]): FlagChange[] {
  return [...new Set([...before, ...after].map(nameOfFlag))].sort().filter((flag) => among?.includes(flag) ?? true)
    .map((flag) => ({ flag, before: valuesOfFlag(before, flag), after: valuesOfFlag(after, flag) }))
    .filter(({ before, after }) => before.join("\0") !== after.join("\0"));
}

export function describeChange({ flag, before, after }: FlagChange): string {
  const show = (values: string[]): string => values.join(" ") || "(the default)";
  return `${flag}: ${show(before)} -> ${show(after)}`;
}

export function valuesOfFlag(flags: string[], name: string): string[] {
  return flags.filter((word) => nameOfFlag(word) === name).map((word) => word.slice(name.length + 1));
}

/** Those given take the place of all of the same name. */
export function mergeFlags(saved: string[], given: string[], unset: string[] = []): string[] {
  const replaced = [...given.map(nameOfFlag), ...unset];
  const kept = saved.filter((word) => !replaced.includes(nameOfFlag(word)));
  return [...kept, ...given].sort((a, b) => +(nameOfFlag(a) > nameOfFlag(b)) - +(nameOfFlag(a) < nameOfFlag(b)));
}

export function withoutEtcdFlags(flags: string[]): string[] {
  return mergeFlags(flags, [], ONLY_FOR_ETCD);
}

export function childFlags(flags: string[]): string[] {
  return flags.filter((word) => FOR_CHILD.includes(nameOfFlag(word)));
}
