// The arguments of a node's etcd.
import { QuorateError } from "../../core/errors.ts";
import { isAtLeast } from "../../core/etcd-version.ts";
import { quote } from "../../core/text.ts";
import { nodeTlsPaths } from "../../discovery/presets/node.ts";
import { MEMBER_NAME } from "../pki/leaves.ts";
import { valuesOfFlag } from "../rules/flags.ts";
import type { NodeStore } from "../state/store.ts";
import { clientEndpointAt, type NodeSettings, peerUrlAt } from "./settings.ts";

const USUAL_ELECTION_MS = 1000;
const MAX_ELECTION_MS = 50_000;
export const MAX_EXTRA_STOP_MS = 2 * MAX_ELECTION_MS;

// Those that we set, and those that would take etcd out of our hands.
const OWN_FLAGS =
  /^(name|(data|wal)-dir|config-file|force-new-cluster|(initial-cluster|discovery).*|(initial-)?advertise-.*|listen-(client|client-http|peer)-urls|(peer-)?((client-)?(cert|key)-file|trusted-ca-file|client-cert-auth|auto-tls)|peer-cert-allowed-.*)$/;

export function parseEtcdArg(text: string): string {
  const name = /^--([a-z][a-z\d-]*)(=.*)?$/s.exec(text)?.[1];
  if (name === undefined) {
    throw new QuorateError("usage", `${quote(text)} is not a flag of etcd; write it like --log-level=warn`);
  }
  if (OWN_FLAGS.test(name)) throw new QuorateError("usage", `etcd's --${name} is the node's own to decide`);
  return text;
}

/** Mutual TLS for the side whose flags start with `prefix`. */
export function etcdTlsArgs(prefix: "" | "peer-", dir: string): string[] {
  const { cacert, cert, key } = nodeTlsPaths(dir, "memberPair");
  return [`cert-file=${cert}`, `key-file=${key}`, `trusted-ca-file=${cacert}`, "client-cert-auth=true"]
    .map((flag) => `--${prefix}${flag}`);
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

export function etcdArgs(settings: NodeSettings, store: NodeStore, version: string, initialCheck: boolean): string[] {
  const { name, address, bindIp } = settings;
  return [
    `--name=${name}`,
    `--data-dir=${store.pathOf("data")}`,
    `--listen-client-urls=${clientEndpointAt(bindIp).url}`,
    `--advertise-client-urls=${clientEndpointAt(address).url}`,
    `--listen-peer-urls=${peerUrlAt(bindIp)}`,
    `--initial-advertise-peer-urls=${peerUrlAt(address)}`,
    ...etcdTlsArgs("", store.path),
    ...etcdTlsArgs("peer-", store.path),
    // A peer is known by this name, since a machine with several addresses may dial from any of them.
    `--peer-cert-allowed-cn=${MEMBER_NAME}`,
    `--${isAtLeast(version, "3.6") ? "" : "experimental-"}peer-skip-client-san-verification=true`,
    "--logger=zap",
    ...productionArgs(settings, version, initialCheck),
    ...settings.etcdArgs,
  ];
}
