// A node that runs kine on a SQL database. There is no membership: each node has its own kine, and the first CA wins.
import { Cluster } from "../../cluster/cluster.ts";
import { endpointAt, formatAddress, parseEndpoint } from "../../core/endpoint.ts";
import { isKind, messageOf, orUndefined, QuorateError } from "../../core/errors.ts";
import { nodeTlsPaths } from "../../discovery/presets/node.ts";
import { directRoute } from "../../net/route.ts";
import { TlsFiles } from "../../net/tls-files.ts";
import { backoffMs } from "../../sys/retry.ts";
import { scope } from "../../sys/time.ts";
import { NodeChild } from "../child.ts";
import { newCa, openAuthority, readStoredAuthority, sealAuthority, storeAuthority } from "../pki/authority.ts";
import { obeyWithoutTurn } from "./proxy-role.ts";
import { restUnlessAsked } from "../state/requests.ts";
import { attempt, type Session } from "../session.ts";
import { clientEndpointAt } from "../state/settings.ts";
import { BUSY_ROUND_MS, ROUND_MS } from "./upkeep.ts";

const KINE_CLUSTER_ID = "0";
const CA_MS = 60_000;
const MAX_BACKOFF_MS = 30_000;
const FAILED_AFTER_EXITS = 3;

/** Errors never show the URL, which may hold a password. */
export function checkDatastoreUrl(url: string, peers: string[]): void {
  const scheme = /^([a-z\d]+):\/\//.exec(url)?.[1];
  if (scheme === undefined || !["sqlite", "postgres", "postgresql", "mysql"].includes(scheme)) {
    throw new QuorateError(
      "usage",
      "--datastore-file must hold a URL that starts with sqlite://, postgres:// or mysql://",
    );
  }
  // SQLite would take it for a part of the file's name, and start empty.
  if (/\s#/.test(url)) throw new QuorateError("usage", "--datastore-file must hold the URL alone, with no comment");
  if (scheme === "sqlite" && peers.length > 1) {
    throw new QuorateError(
      "usage",
      "each node would have a SQLite file of its own; leave out --peers, or use a SQL server",
    );
  }
}

export function passwordsIn(url: string): string[] {
  const written = [/^\w+:\/\/[^:@/]*:(.+)@/s.exec(url)?.[1], /[?&]password=([^&]+)/.exec(url)?.[1]];
  return written.flatMap((text) => text ? [text, orUndefined(() => decodeURIComponent(text)) ?? text] : []);
}

export async function runKineRole(session: Session): Promise<void> {
  const { node, signal } = session;
  for (let exits = 0, pauseMs = 0; await restUnlessAsked(node.folder, pauseMs, signal);) {
    try {
      await obeyWithoutTurn(session);
      await takeStoredCa(session);
      await serve(session, () => exits = 0);
    } catch (error) {
      if (signal.aborted) return;
      if (isKind(error, "usage", "denied")) throw error;
      await node.report(
        ++exits < FAILED_AFTER_EXITS ? "waiting" : "failed",
        `${messageOf(error)}; it will be started again`,
      );
      pauseMs = backoffMs(3 * exits, Math.random(), MAX_BACKOFF_MS);
    }
  }
}

/** Runs `work` beside a kine, whose end aborts it. */
async function withKine(session: Session, args: string[], work: (signal: AbortSignal) => Promise<void>): Promise<void> {
  const { node: { folder, settings }, passOn } = session;
  session.signal.throwIfAborted();
  const url = (await folder.readText("datastore"))!.trim();
  const options = {
    folder,
    passOn,
    env: { KINE_ENDPOINT: url },
    secrets: passwordsIn(url),
    cwd: await folder.makeFolder("kine"),
  };
  await using kine = await NodeChild.start(settings.program, ["--metrics-bind-address=0", ...args], options);
  using life = scope(session.signal);
  kine.ended.then((how) => life.abort(new QuorateError("failed", `kine ${how}`)));
  await work(life.signal);
  life.signal.throwIfAborted();
}

/** kine needs the CA to listen with TLS, so it first runs on a socket that only this node can open. */
async function takeStoredCa(session: Session): Promise<void> {
  const { node } = session;
  const { address } = parseEndpoint(`unix://${node.folder.at("kine/ca.sock")}`);
  await node.report("starting", "kine is opening its database");
  await withKine(session, [`--listen-address=${formatAddress(address)}`], async (life) => {
    using limit = attempt(life, CA_MS);
    const { signal } = limit;
    const access = {
      endpoints: [endpointAt(address, false)],
      source: "kine",
      tls: new TlsFiles({}, {}),
      route: directRoute,
    };
    using cluster = new Cluster({ ...access, dialTimeoutMs: CA_MS }, { signal, log: node.log });
    await cluster.until((view) => view);
    if ((await readStoredAuthority(cluster, signal)).sealed === undefined) {
      const own = node.authority ??
        { clusterId: KINE_CLUSTER_ID, succeeds: [], generation: 1, opened: true, ca: await newCa() };
      await storeAuthority(cluster, { sealed: sealAuthority(own, node.token), revision: 0 }, signal);
    }
    await node.remember({ been: true });
    await node.adopt(
      openAuthority((await readStoredAuthority(cluster, signal)).sealed ?? "", node.token, "the database"),
    );
  });
}

function serve(session: Session, onServing: () => void): Promise<void> {
  const { node } = session;
  const { cacert, cert, key } = nodeTlsPaths(node.folder.path, "member");
  const listen = `--listen-address=${formatAddress(clientEndpointAt(node.settings.bindIp).address)}`;
  const args = [listen, `--server-cert-file=${cert}`, `--server-key-file=${key}`, `--trusted-ca-file=${cacert}`];
  return withKine(session, args, async (signal) => {
    using cluster = node.connect(signal);
    while (await restUnlessAsked(node.folder, node.state === "serving" ? ROUND_MS : BUSY_ROUND_MS, signal)) {
      await obeyWithoutTurn(session);
      const { quorum } = await cluster.look({ listOnly: true });
      await session.serveClients();
      if (quorum) onServing();
      await (quorum ? node.report("serving", "on kine") : node.report("waiting", "for kine to answer"));
    }
  });
}
