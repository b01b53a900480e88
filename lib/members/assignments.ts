import { QuorateError } from "../core/errors.ts";
import type { Member } from "../core/member.ts";
import { printable, quote } from "../core/text.ts";
import { isNewcomer, isPlainName, type Newcomer } from "./newcomer.ts";

export type Assignments = Record<string, string>;

/** The variables that start the newcomer. They are the same before it is in `members` and after. */
export function assignmentsFor(newcomer: Newcomer, members: Member[]): Assignments {
  const listed = members.find((member) => isNewcomer(member, newcomer));
  const others = members.filter((member) => member !== listed).sort((a, b) => a.id < b.id ? -1 : 1);
  const taken = [newcomer.name, ...others.flatMap(({ name, id }) => [name, id])];
  // etcd reads entries with one name as one member, and ignores the others' names otherwise.
  const label = ({ name, id }: Member): string =>
    isPlainName(name) && taken.indexOf(name) === taken.lastIndexOf(name) ? name : id;
  const ownUrls = (listed ?? newcomer).peerUrls.toSorted();
  const entries = [
    ...others.flatMap((member) => member.peerUrls.map((url) => `${label(member)}=${url}`)),
    ...ownUrls.map((url) => `${newcomer.name}=${url}`),
  ];
  const unwritable = entries.find((entry) => entry.includes(",") || printable(entry) !== entry);
  if (unwritable) {
    throw new QuorateError(
      "refused",
      `${quote(unwritable)} cannot be written in ETCD_INITIAL_CLUSTER; correct it with "etcdctl member update"`,
    );
  }
  return {
    ETCD_NAME: newcomer.name,
    ETCD_INITIAL_CLUSTER: entries.join(","),
    ETCD_INITIAL_ADVERTISE_PEER_URLS: ownUrls.join(","),
    ETCD_INITIAL_CLUSTER_STATE: "existing",
  };
}

/** Inside double quotes, a POSIX shell and systemd both take a backslash before exactly these four characters. */
export function assignmentLine(key: string, value: string): string {
  return `${key}="${value.replace(/["\\$`]/g, "\\$&")}"`;
}

export function assignmentLines(assignments: Assignments): string[] {
  return Object.entries(assignments).map(([key, value]) => assignmentLine(key, value));
}
