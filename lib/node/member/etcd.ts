// How the operator's etcd is asked for its version, and started.
import { QuorateError, systemReason } from "../../core/errors.ts";
import { isAtLeast } from "../../core/etcd-version.ts";
import { quote } from "../../core/text.ts";
import { nodeTlsPaths } from "../../discovery/presets/node.ts";
import { after } from "../../sys/time.ts";
import { commandFor, sendSignal } from "../child.ts";
import type { NodeFolder } from "../state/folder.ts";
import { MEMBER_NAME } from "../pki/leaves.ts";
import { clientEndpointAt, type NodeSettings, peerUrlAt } from "../state/settings.ts";

const OLDEST = "3.4";
const VERSION_MS = 20_000;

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

export async function etcdVersionOf(program: string, folder: NodeFolder): Promise<string> {
  const unfit = (why: string): QuorateError => new QuorateError("usage", `${quote(program)} ${why}; check --etcd`);
  const child = await commandFor(program, ["--version"], { folder }).then((command) => command.spawn())
    .catch((error) => Promise.reject(unfit(`cannot be run: ${systemReason(error)}`)));
  const cancel = after(VERSION_MS, () => sendSignal(-child.pid, "SIGKILL"));
  const { stdout } = await child.output().finally(cancel);
  const version = /^etcd Version: (\d+\.\d+\.[\w.+-]+)/m.exec(new TextDecoder().decode(stdout))?.[1];
  if (version === undefined) throw unfit("does not answer --version as etcd does");
  if (!isAtLeast(version, OLDEST)) throw unfit(`is etcd ${version}, and a node needs ${OLDEST} or later`);
  return version;
}

/** Mutual TLS for the side whose flags start with `prefix`. */
export function etcdTlsArgs(prefix: "" | "peer-", dir: string): string[] {
  const { cacert, cert, key } = nodeTlsPaths(dir, "member");
  return [`cert-file=${cert}`, `key-file=${key}`, `trusted-ca-file=${cacert}`, "client-cert-auth=true"]
    .map((flag) => `--${prefix}${flag}`);
}

export function etcdArgs(settings: NodeSettings, folder: NodeFolder, version: string): string[] {
  const { name, address, bindIp } = settings;
  return [
    `--name=${name}`,
    `--data-dir=${folder.dataDir}`,
    `--listen-client-urls=${clientEndpointAt(bindIp).url}`,
    `--advertise-client-urls=${clientEndpointAt(address).url}`,
    `--listen-peer-urls=${peerUrlAt(bindIp)}`,
    `--initial-advertise-peer-urls=${peerUrlAt(address)}`,
    ...etcdTlsArgs("", folder.path),
    ...etcdTlsArgs("peer-", folder.path),
    // A peer is known by this name, since a machine with several addresses may dial from any of them.
    `--peer-cert-allowed-cn=${MEMBER_NAME}`,
    `--${isAtLeast(version, "3.6") ? "" : "experimental-"}peer-skip-client-san-verification=true`,
    "--logger=zap",
    ...settings.etcdArgs,
  ];
}
