import { type ClusterView, membersUp } from "../cluster/view.ts";
import { describeFailingClients } from "../coordination/registry.ts";
import { hostIn, isUnspecified } from "../core/endpoint.ts";
import { messageOf } from "../core/errors.ts";
import { clientEndpoints } from "../core/member.ts";
import { type Access, isRancher } from "../discovery/access.ts";
import { readNodeStatus } from "../discovery/presets/node.ts";
import { findRestoreTools } from "../etcd/restore-tool.ts";
import { scope } from "../sys/time.ts";
import { adviceFor } from "./advice.ts";
import { CAUSES, type Causes, watchForCauses } from "./causes/watch.ts";
import { checkExpiry, checkSans } from "./certificate-checks.ts";
import {
  checkLearners,
  checkMembers,
  checkQuota,
  checkRestoreTools,
  checkVersions,
  checkVoters,
  silent,
} from "./cluster-checks.ts";
import { seeCertificates, servedCertificates } from "./certificates-in-use.ts";
import { checkCompaction } from "./compaction-check.ts";
import { checkData } from "./data-check.ts";
import type { TimeLeft } from "./examine.ts";
import { type Check, type CheckOutcome, type Finding, found, unchecked } from "./finding.ts";
import { findQuotas } from "./quotas.ts";
import { readOwnRecords } from "./status.ts";

const DEFAULT_PROXY_HOST = "127.0.0.1";
/** They have something to go by even when no member answers. */
const LOCAL_CHECKS: Check[] = ["restore-tool", "backups", "disk-space"];

export interface DoctorOptions {
  checks: Check[];
  access: Access;
  env: Record<string, string>;
  expiresWithinMs: number;
  /** For members that do not tell theirs. */
  quotaBytes?: number;
  /** Empty for the addresses of the registered proxies. */
  proxyHosts: string[];
  /** Compare the data however large it is. */
  hash: boolean;
  /** The checks that need other features. */
  joined: Record<
    "settings" | "backups" | "disk-space" | "clients" | "upgrade",
    (signal: AbortSignal) => Promise<CheckOutcome>
  >;
}

export interface Diagnosis {
  findings: ({ check: Check } & Finding)[];
  warnings: string[];
  /** Those that had nothing to go by. */
  skipped: Check[];
}

/** Runs the checks at once. One that fails, or is not done just before the deadline, is a finding itself. */
export async function diagnose(
  view: ClusterView,
  options: DoctorOptions,
  time: TimeLeft,
): Promise<Diagnosis> {
  using limit = scope(time.signal, 0.95 * time.remainingMs, () => new Error("it was not done within --timeout"));
  const { signal } = limit;
  const { access } = options;
  const advice = adviceFor(access.preset);
  const causes = CAUSES.filter((cause) => options.checks.includes(cause));
  let watching: Promise<Causes> | undefined;
  const watch = (): Promise<Causes> =>
    watching ??= watchForCauses(view, {
      causes,
      access,
      quotas: async (samples) =>
        causes.includes("quota") ? await findQuotas(view, { ...options, samples }, signal) : new Map(),
    }, { signal, remainingMs: time.remainingMs });
  const checks: Record<Check, () => Finding[] | Promise<Finding[] | CheckOutcome>> = {
    "members": () => checkMembers(view, advice),
    "certificates": async () => {
      const { warnings, ...seen } = await seeCertificates(view, access, { peerPorts: true, signal });
      const expiring = checkExpiry(seen, Date.now(), options.expiresWithinMs);
      const remedy =
        "check that member's certificate and the CAs that it trusts; until then, maintenance of others refuses";
      const failing = (await readOwnRecords(view, time)).proxies
        .flatMap((proxy) => describeFailingClients(proxy, view.members) ?? []).map((risk) => found(risk, remedy));
      return { findings: [...expiring, ...failing, ...unseen(view, "the certificate")], warnings };
    },
    "sans": async () => {
      const served = await servedCertificates(view, signal);
      const hosts = options.proxyHosts.length > 0 || served.length === 0
        ? options.proxyHosts
        : await proxyHosts(view, time);
      return [...checkSans(served, hosts), ...unseen(view, "the SANs")];
    },
    "versions": () => checkVersions(view),
    "voters": () => checkVoters(view, advice),
    "learners": () => checkLearners(view, advice),
    "quota": async () => {
      const { quotas, outcomes: { quota: growth } } = await watch();
      return { findings: [...checkQuota(view, quotas), ...growth!.findings], warnings: growth!.warnings };
    },
    "compaction": () => checkCompaction(view, signal),
    "disk": async () => {
      const { outcomes: { disk }, warnings } = await watch();
      return { ...disk!, warnings: [...warnings, ...disk!.warnings ?? []] };
    },
    "network": async () => (await watch()).outcomes.network!,
    "leader": async () => (await watch()).outcomes.leader!,
    "data": async () => {
      // A long hash would look like a slow disk or link.
      if (options.hash && causes.length > 0) await watch();
      return await checkData(view, { advice, hash: options.hash, signal });
    },
    "restore-tool": async () =>
      isRancher(access.preset)
        ? []
        : checkRestoreTools(view, await findRestoreTools({ env: options.env, etcd: await etcdOfNode(access), signal })),
    "settings": () => options.joined.settings(signal),
    "backups": () => options.joined.backups(signal),
    "disk-space": () => options.joined["disk-space"](signal),
    "clients": () => options.joined.clients(signal),
    "upgrade": () => options.joined.upgrade(signal),
  };
  const results = await Promise.all(options.checks.map(async (check): Promise<Finding[] | CheckOutcome> => {
    try {
      if (view.clusterId !== undefined || LOCAL_CHECKS.includes(check)) return await checks[check]();
      if (check === "members") {
        const remedy = view.lockedOut ? "start the members that are down" : "start etcd, or check --endpoints";
        return checkMembers(view, advice).map((finding) => ({ ...finding, remedy }));
      }
      // One finding says it for all.
      const speaker = options.checks.find((each) => !LOCAL_CHECKS.includes(each));
      if (check !== speaker) return { findings: [], skipped: true };
      return [unchecked(check, "no member gives its list", "run doctor again once one does")];
    } catch (error) {
      time.signal.throwIfAborted();
      return [unchecked(check, messageOf(error), `run doctor again with a longer --timeout, or with --skip ${check}`)];
    }
  }));
  const outcomes = results.map((result) => Array.isArray(result) ? { findings: result } : result);
  return {
    findings: outcomes.flatMap(({ findings }, index) =>
      findings.map((finding) => ({ check: options.checks[index], ...finding }))
    ),
    warnings: outcomes.flatMap(({ warnings }) => warnings ?? []),
    skipped: options.checks.filter((_, index) => outcomes[index].skipped),
  };
}

/**
 * Not a finding, since it harms only some clients. The kind of token shows only in a login: a simple one is letters, a
 * dot and a number.
 */
export async function tokenWarnings(view: ClusterView, options: DoctorOptions, time: TimeLeft): Promise<string[]> {
  if (!/^\w+\.\d+$/.test(membersUp(view).at(0)?.client.transport.login?.token ?? "")) return [];
  if (options.proxyHosts.length === 0 && (await readOwnRecords(view, time)).proxies.length === 0) return [];
  return [
    "etcd gives out simple tokens, which lapse on the members that a client is not using, and Patroni demotes its " +
    "primary when a proxy moves it to one of those; start etcd with --auth-token jwt,…",
  ];
}

async function etcdOfNode({ preset }: Access): Promise<string | undefined> {
  return preset?.name === "node" ? (await readNodeStatus(preset.dir).catch(() => undefined))?.program : undefined;
}

function unseen(view: ClusterView, what: string): Finding[] {
  return view.members.filter((member) => !member.client && clientEndpoints(member).some(({ tls }) => tls))
    .map((member) => silent(what, member));
}

async function proxyHosts(view: ClusterView, time: TimeLeft): Promise<string[]> {
  const { proxies } = await readOwnRecords(view, time);
  const hosts = proxies.flatMap(({ listens }) => listens).flatMap((listen) => hostIn(listen) ?? [])
    .map((host) => isUnspecified(host) ? DEFAULT_PROXY_HOST : host);
  return hosts.length > 0 ? [...new Set(hosts)] : [DEFAULT_PROXY_HOST];
}
