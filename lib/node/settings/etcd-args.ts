// The arguments of a node's etcd.
import { QuorateError } from "../../core/errors.ts";
import { isAtLeast } from "../../core/etcd-version.ts";
import { quote } from "../../core/text.ts";
import { nodeTlsPaths } from "../../discovery/presets/node.ts";
import { MEMBER_NAME } from "../pki/leaves.ts";
import type { NodeStore } from "../state/store.ts";
import { clientEndpointAt, type NodeSettings, peerUrlAt } from "./settings.ts";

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

export function etcdArgs(settings: NodeSettings, store: NodeStore, version: string): string[] {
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
    ...settings.etcdArgs,
  ];
}
