// Works out the node that would run an etcd as its old unit does. It changes nothing.
import { join, resolve } from "node:path";
import { Cluster } from "../../../cluster/cluster.ts";
import type { MemberView } from "../../../cluster/view.ts";
import { parseEnvironmentFile } from "../../../core/environment-file.ts";
import { hostIn, sameUrl } from "../../../core/endpoint.ts";
import { isKind, messageOf, QuorateError } from "../../../core/errors.ts";
import { memberLabel } from "../../../core/member.ts";
import { dialable } from "../../../discovery/presets/layout.ts";
import type { Credentials } from "../../../etcd/wire/transport.ts";
import { readWalOwner } from "../../../etcd/wal.ts";
import { hostsOfCertificate, parseCertificates } from "../../../net/pem.ts";
import { TlsFiles } from "../../../net/tls-files.ts";
import { readInputText } from "../../../sys/files.ts";
import type { Reporting } from "../../../sys/log.ts";
import { accessWith } from "../../pki/access.ts";
import { type GivenTls, loadGivenTls } from "../../pki/given.ts";
import { cannotCarry, carryAddresses, carryEtcdArgs, carryTls, urlsOf } from "../../rules/carry.ts";
import { changedFlags, describeChange, MEMBER_FLAGS, mergeFlags, nameOfFlag, valuesOfFlag } from "../../rules/flags.ts";
import { givenFilesIn } from "../../rules/given-files.ts";
import { PROXY_SETTINGS, SERVICE_USER } from "../../service/unit.ts";
import type { NodeSettings } from "../../settings/settings.ts";
import type { RunningEtcd } from "./running-etcd.ts";

/** etcd's own history stays as it is, and no member stalls for clients that dial it, until the operator asks. */
const HANDS_OFF = ["--compact-interval=0", "--defrag-interval=0"];
const LOOPBACK = ["localhost", "127.0.0.1", "::1"];

export interface Survey extends Disposable {
  cluster: Cluster;
  member: MemberView;
  /** The node's flags for what the old unit does. */
  carried: string[];
  /** The folder with its log's files. */
  log: string;
}

/** `given` are the operator's flags. */
export async function surveyEtcd(
  etcd: RunningEtcd,
  given: string[],
  credentials: Credentials | undefined,
  reporting: Reporting,
): Promise<Survey> {
  const { settings, cwd, dataDir, user } = etcd;
  const usualLog = join(dataDir, "member/wal");
  const log = resolve(cwd, settings.get("wal-dir") ?? usualLog);
  const owner = await readWalOwner(log);
  if (!owner) {
    throw new QuorateError("refused", `etcd has no log in ${log}; check that its settings are those it runs on`);
  }
  const ofEtcd = carryEtcdArgs(settings, cwd).map((arg) => `--etcd-arg=${arg}`);
  const ofTls = withOperatorsCa([...carryTls(settings, cwd), ...ofEtcd], given);
  const tls = await loadGivenTls(givenFilesIn(ofTls)!);
  using held = new DisposableStack();
  const endpoints = dialable(urlsOf(settings, "advertise-client").join());
  const access = accessWith(
    { tls: new TlsFiles({}, tls.asClient), credentials, clusterId: owner.clusterId },
    endpoints,
  );
  const cluster = held.use(new Cluster({ ...access, source: etcd.unit }, reporting));
  const { members } = await cluster.open().catch(adviseOnDenial);
  const member = members.find(({ id }) => id === owner.memberId);
  if (!member?.up || member.learner) {
    const why = member ? `${memberLabel(member)}: ${member.problem ?? "it is a learner"}` : "it is not in the list";
    throw new QuorateError("refused", `only a voter that is up is taken over; ${why}`);
  }
  const ofAddresses = carryAddresses(settings, member, members);
  const carried = mergeFlags([], [
    ...ofAddresses,
    ...ofTls,
    ...otherNames(tls, ofAddresses).map((name) => `--san=${name}`),
    `--etcd=${etcd.program}`,
    `--data-dir=${dataDir}`,
    ...log === usualLog ? [] : [`--wal-dir=${log}`],
    ...user === SERVICE_USER ? [] : [`--etcd-user=${user}`],
  ]);
  const kept = held.move();
  return { cluster, member, carried, log, [Symbol.dispose]: () => kept.dispose() };
}

export function adviseOnDenial(error: unknown): never {
  if (!isKind(error, "denied")) throw error;
  const message = messageOf(error).replace("with --cacert", "with --member-cacert");
  const remedy = "where etcd has users, give --user and --password-file of one with the root role";
  throw new QuorateError("denied", `${message}. The node comes with the member's certificate; ${remedy}`);
}

/** An etcd with no CA asks its clients for no certificate, and must not begin to because the node needs the CA. */
function withOperatorsCa(carried: string[], given: string[]): string[] {
  const [ca] = valuesOfFlag(given, "--member-cacert");
  const lacks = valuesOfFlag(carried, "--member-cert").length > valuesOfFlag(carried, "--member-cacert").length;
  const off = ["--trusted-ca-file=", "--client-cert-auth=false"].map((arg) => `--etcd-arg=${arg}`);
  return ca && lacks ? [...carried, `--member-cacert=${ca}`, ...off] : carried;
}

/** Clients may dial any name in the old certificates, so the nodes' own must have them too, if it comes to those. */
function otherNames({ member, peer }: GivenTls, ofAddresses: string[]): string[] {
  const known = [...LOOPBACK, ...ofAddresses.flatMap((word) => word.slice(nameOfFlag(word).length + 1).split(","))];
  const names = [member, peer].flatMap(({ cert }) =>
    cert ? hostsOfCertificate(parseCertificates(cert, "it").parsed[0]) : []
  );
  return [...new Set(names)].filter((name) => !known.includes(name) && hostIn(name.replace(/^\*\./, "")) !== undefined)
    .filter((name) => !["0.0.0.0", "::"].includes(name));
}

/** The operator's flags add to the carried ones. Those that make the member what it is cannot change in the same step. */
export function combineFlags(carried: string[], ofProxy: string[], given: string[]): string[] {
  const adding = (flag: string): string[] =>
    [...valuesOfFlag(carried, flag), ...valuesOfFlag(given, flag)].map((value) => `${flag}=${value}`);
  const sum = [...new Set([...adding("--etcd-arg"), ...adding("--san")])];
  const flags = mergeFlags(mergeFlags([...carried, ...HANDS_OFF, ...ofProxy], given), sum);
  const [change] = changedFlags(carried, flags, [...MEMBER_FLAGS, "--etcd", "--role", "--datastore-file"]);
  if (!change) return flags;
  const remedy = 'leave it out, and change it afterwards with "quorate node up"';
  throw new QuorateError(
    "refused",
    `a take-over changes only who runs etcd, and not ${describeChange(change)}; ${remedy}`,
  );
}

/** The node's proxy takes the place of the service's, so its clients need the same listeners. */
export async function readProxyFlags(names: string[]): Promise<string[]> {
  const variables = parseEnvironmentFile(await readInputText(PROXY_SETTINGS, "the file").catch(() => ""));
  return names.flatMap((flag) => {
    const value = variables[`QUORATE_${flag.slice(2).replaceAll("-", "_").toUpperCase()}`]?.trim();
    return value ? `${flag}=${value}` : [];
  });
}

export function requireSameListeners({ settings }: RunningEtcd, { clientListens }: NodeSettings): void {
  const [old, now] = [urlsOf(settings, "listen-client"), clientListens.map(({ url }) => url)];
  const among = (urls: string[]) => (url: string): boolean =>
    urls.some((other) =>
      sameUrl(...[url, other].map((each) => each.replace("//localhost:", "//127.0.0.1:")) as [string, string])
    );
  if (old.every(among(now)) && now.every(among(old))) return;
  throw cannotCarry(`etcd listens for clients at ${old.join(", ")}, and a node would at ${now.join(", ")}`);
}
