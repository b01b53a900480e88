// A node that runs kine on a SQL database. There is no membership: each node has its own kine, and the first CA wins.
import { Cluster } from "../../cluster/cluster.ts";
import { endpointAt, formatAddress, parseEndpoint } from "../../core/endpoint.ts";
import { isKind, messageOf, QuorateError } from "../../core/errors.ts";
import { nodeTlsPaths } from "../../discovery/presets/node.ts";
import { directRoute } from "../../net/route.ts";
import { TlsFiles } from "../../net/tls-files.ts";
import { lookChecked } from "../peers/survey.ts";
import { newAuthority, openAuthority, readStoredAuthority, sealAuthority, storeAuthority } from "../pki/authority.ts";
import { readFoundingCa } from "../pki/signing-ca.ts";
import { type Launch, type LogTarget, NodeChild } from "../process/child.ts";
import { transitions } from "../rules/state.ts";
import { passwordsIn } from "../settings/datastore.ts";
import { BUSY_ROUND_MS, ROUND_MS, type Session, withTimeout } from "./session.ts";
import { type Prepared, supervise } from "./supervise.ts";
import { carryOutRequest, concludeTrial } from "./trial.ts";

const KINE_CLUSTER_ID = "0";
const CA_MS = 60_000;

export function runKineRole(session: Session): Promise<void> {
  const log = { passOn: session.passOn, secrets: passwordsIn(session.node.configuration.secrets.datastore ?? "") };
  return supervise(session, {
    name: "kine",
    log,
    prepare: (signal) => prepare(session, log, signal),
    judge: (error) => isKind(error, "usage", "denied") ? "fatal" : "failure",
    watch: (_, signal) => watch(session, signal),
  });
}

async function launchOf({ node }: Session, args: string[]): Promise<Launch> {
  const { datastore } = node.configuration.secrets;
  if (!datastore) throw new QuorateError("usage", "the node has lost its SQL URL; give --datastore-file again");
  return {
    program: node.settings.program,
    args: ["--metrics-bind-address=0", ...args],
    env: { KINE_ENDPOINT: datastore },
    cwd: await node.store.makeFolder("kine"),
  };
}

async function prepare(session: Session, log: LogTarget, signal: AbortSignal): Promise<Prepared> {
  const { store, settings } = session.node;
  await takeStoredCa(session, log, signal);
  const { cacert, cert, key } = nodeTlsPaths(store.path, "memberPair");
  const listen = `--listen-address=${formatAddress(settings.clientListens[0].address)}`;
  const tls = [`--server-cert-file=${cert}`, `--server-key-file=${key}`, `--trusted-ca-file=${cacert}`];
  return { ...await launchOf(session, [listen, ...tls]), trusts: [] };
}

/** kine needs the CA to listen with TLS, so it first runs on a socket that only this node can open. */
async function takeStoredCa(session: Session, log: LogTarget, parent: AbortSignal): Promise<void> {
  const { node } = session;
  const { address } = parseEndpoint(`unix://${node.store.pathOf("kine")}/ca.sock`);
  await node.report("starting", "kine is opening its database");
  const launch = await launchOf(session, [`--listen-address=${formatAddress(address)}`]);
  await using kine = await NodeChild.start(node.store, launch, log);
  using limit = withTimeout(parent, CA_MS);
  const { signal } = limit;
  kine.ended.then((how) => limit.abort(new QuorateError("failed", `kine ${how}`)));
  const access = { endpoints: [endpointAt(address, false)], source: "kine", tls: new TlsFiles({}, {}) };
  using cluster = new Cluster({ ...access, route: directRoute, dialTimeoutMs: CA_MS }, { signal, log: node.log });
  await cluster.until((view) => view);
  if ((await readStoredAuthority(cluster, signal)).sealed === undefined) {
    const own = node.authority ??
      await newAuthority(KINE_CLUSTER_ID, { opened: true }, await readFoundingCa(node.store));
    await storeAuthority(cluster, { sealed: sealAuthority(own, node.token), revision: 0 }, signal);
  }
  const { sealed = "" } = await readStoredAuthority(cluster, signal);
  const authority = openAuthority(sealed, node.token, "the database");
  if (node.state.phase.name === "empty") await node.writer.apply(transitions.becomeMember);
  await node.adopt(authority);
}

async function watch(session: Session, signal: AbortSignal): Promise<void> {
  const { node } = session;
  using cluster = node.connect(signal);
  while (await node.sleepUnlessAsked(node.available ? ROUND_MS : BUSY_ROUND_MS, signal)) {
    try {
      const { view, trouble } = await lookChecked(cluster, { listOnly: true });
      if (view) await concludeTrial(session);
      if (await carryOutRequest(session, view ? "sound" : "down", signal)) continue;
      await (view ? session.announce("on kine") : node.report("waiting", trouble ?? "for kine to answer"));
    } catch (error) {
      if (!signal.aborted) node.log.warn(`the node will try again: ${messageOf(error)}`);
    }
  }
}
