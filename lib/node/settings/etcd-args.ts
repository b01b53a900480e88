// The arguments of a node's etcd.
import { existsSync } from "node:fs";
import { QuorateError } from "../../core/errors.ts";
import { isAtLeast } from "../../core/etcd-version.ts";
import { quote } from "../../core/text.ts";
import { nodeTlsPaths } from "../../discovery/presets/node.ts";
import type { TlsPaths } from "../../net/tls-files.ts";
import { MEMBER_NAME } from "../pki/leaves.ts";
import { type Authority, showsGivenFiles, trustedCas } from "../rules/authority.ts";
import { etcdArgNames, valuesOfFlag } from "../rules/flags.ts";
import { type GivenFiles, TLS_OPTIONS } from "../rules/given-files.ts";
import { logFolderIn } from "../state/data-disk.ts";
import { type NodeStore, STORE_FILES } from "../state/store.ts";
import { endpointOn, peerUrlOf } from "./addresses.ts";
import type { NodeSettings } from "./settings.ts";

const USUAL_ELECTION_MS = 1000;
const MAX_ELECTION_MS = 50_000;
export const MAX_EXTRA_STOP_MS = 2 * MAX_ELECTION_MS;

// Those that we set, and those that would take etcd out of our hands.
const OWN_FLAGS =
  /^(name|(data|wal)-dir|config-file|force-new-cluster|(initial-cluster|discovery).*|(initial-)?advertise-.*|listen-(client|peer)-urls)$/;

export function parseEtcdArg(text: string): string {
  const name = /^--([a-z][a-z\d-]*)(=.*)?$/s.exec(text)?.[1];
  if (name === undefined) {
    throw new QuorateError("usage", `${quote(text)} is not a flag of etcd; write it like --log-level=warn`);
  }
  if (OWN_FLAGS.test(name)) throw new QuorateError("usage", `etcd's --${name} is the node's own to decide`);
  return text;
}

/** For a node that signs its own certificates. */
export function refuseTlsOptions(etcdArgs: string[]): void {
  const name = etcdArgNames(etcdArgs).find((name) => TLS_OPTIONS.test(name));
  if (name) throw new QuorateError("usage", `--etcd-arg: etcd's --${name} is the node's own to decide`);
}

/** TLS for the side whose flags start with `prefix`. With a CA, it is mutual. */
export function etcdTlsArgs(prefix: "" | "peer-", { cacert, cert, key }: TlsPaths): string[] {
  return [
    `cert-file=${cert}`,
    `key-file=${key}`,
    ...cacert ? [`trusted-ca-file=${cacert}`, "client-cert-auth=true"] : [],
  ]
    .map((flag) => `--${prefix}${flag}`);
}

/** Only where the node's path has a comma or an equals sign, which `--auth-token` cannot take. */
export function etcdWorkingFolder({ path }: NodeStore): string | undefined {
  return /[,=]/.test(path) ? path : undefined;
}

function ownTlsArgs(store: NodeStore, authority: Authority | undefined, version: string): string[] {
  const [own, revoked] = [nodeTlsPaths(store.path, "memberPair"), store.pathOf("revoked")];
  const jwtKey = etcdWorkingFolder(store) ? STORE_FILES.jwtKey : store.pathOf("jwtKey");
  return [
    ...etcdTlsArgs("", own),
    // etcd reads it at each handshake, so the first removal needs no restart to refuse new connections.
    ...authority?.removed || existsSync(revoked) ? [`--client-crl-file=${revoked}`] : [],
    ...authority?.jwtKey ? [`--auth-token=jwt,priv-key=${jwtKey},sign-method=ES256`] : [],
    ...etcdTlsArgs("peer-", own),
    // A peer is known by this name, since a machine with several addresses may dial from any of them.
    `--peer-cert-allowed-cn=${MEMBER_NAME}`,
    `--${isAtLeast(version, "3.6") ? "" : "experimental-"}peer-skip-client-san-verification=true`,
  ];
}

/** In a change of the CA, etcd first trusts the nodes' own too, and then shows certificates from that. */
function givenTlsArgs({ member, peer }: GivenFiles, store: NodeStore, authority: Authority): string[] {
  const side = (prefix: "" | "peer-", files: TlsPaths | undefined, bundle: string): string[] => {
    if (!files) return [];
    const pair = showsGivenFiles(authority) ? files : nodeTlsPaths(store.path, "memberPair");
    return etcdTlsArgs(prefix, { ...pair, cacert: trustedCas(authority).length > 0 ? bundle : files.cacert });
  };
  return [...side("", member, store.pathOf("ca")), ...side("peer-", peer, store.pathOf("peerCa"))];
}

/** Those that kubeadm, k3s or Talos set for a reason, unless the operator has given that one. */
function productionArgs({ etcdArgs }: NodeSettings, version: string, initialCheck: boolean): string[] {
  const stable = isAtLeast(version, "3.6");
  const defaults: [RegExp, string | false][] = [
    // A quiet watch that hears of no progress is compacted away, and kube-apiserver lists everything again.
    [
      /watch-progress-notify-interval/,
      isAtLeast(version, "3.4.11") && `--${stable ? "" : "experimental-"}watch-progress-notify-interval=5s`,
    ],
    // The next two are etcd's own defaults in later releases. This one bounds the log that is held in memory.
    [/snapshot-count/, !stable && "--snapshot-count=10000"],
    [/pre-vote/, !isAtLeast(version, "3.5") && "--pre-vote=true"],
    [
      /initial-corrupt-check|InitialCorruptCheck/,
      initialCheck &&
      (stable ? "--feature-gates=InitialCorruptCheck=true" : "--experimental-initial-corrupt-check=true"),
    ],
  ];
  return defaults.flatMap(([name, arg]) => arg && !etcdArgs.some((given) => name.test(given)) ? arg : []);
}

/** What etcd's stop may take beyond the usual. It waits for open streams for 5 s and two election timeouts. */
export function extraStopMs({ etcdArgs }: Pick<NodeSettings, "etcdArgs">): number {
  const electionMs = Number(valuesOfFlag(etcdArgs, "--election-timeout").at(-1));
  return 2 * Math.max(0, Math.min(electionMs || 0, MAX_ELECTION_MS) - USUAL_ELECTION_MS);
}

export function etcdArgs(
  { settings, store, authority }: { settings: NodeSettings; store: NodeStore; authority?: Authority },
  version: string,
  initialCheck: boolean,
): string[] {
  const { name, dataDir = store.pathOf("data"), walDir, given } = settings;
  return [
    `--name=${name}`,
    `--data-dir=${dataDir}`,
    ...walDir ? [`--wal-dir=${logFolderIn(walDir)}`] : [],
    `--listen-client-urls=${settings.clientListens.map(({ url }) => url)}`,
    `--advertise-client-urls=${settings.client.url}`,
    `--listen-peer-urls=${endpointOn(settings.bindIp, settings.peerPort).url}`,
    `--initial-advertise-peer-urls=${peerUrlOf(settings)}`,
    ...given && authority?.given ? givenTlsArgs(given, store, authority) : ownTlsArgs(store, authority, version),
    "--logger=zap",
    ...productionArgs(settings, version, initialCheck),
    ...settings.etcdArgs,
  ];
}

/** The only ones of the node's variables that etcd gets. They tune Go, and cannot be given as flags. */
export function runtimeVariables(env: Record<string, string>): Record<string, string> {
  const names = ["GOMAXPROCS", "GOGC", "GOMEMLIMIT", "GODEBUG", "ETCD_UNSUPPORTED_ARCH"];
  return Object.fromEntries(Object.entries(env).filter(([name]) => names.includes(name)));
}
