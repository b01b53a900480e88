import { clusterIdOf } from "../../../cluster/view.ts";
import { parseEndpoint } from "../../../core/endpoint.ts";
import { QuorateError } from "../../../core/errors.ts";
import { plural, printable, quote } from "../../../core/text.ts";
import { formatSize, formatTime } from "../../../core/units.ts";
import { BRIEF_HASH_BYTES } from "../../../etcd/maintenance.ts";
import { diagnose, tokenWarnings } from "../../../inspect/doctor.ts";
import { examine } from "../../../inspect/examine.ts";
import { type Check, type CheckOutcome, CHECKS } from "../../../inspect/finding.ts";
import type { IssuedClient } from "../../../inspect/issued-clients.ts";
import { parseTarget } from "../../../inspect/upgrade-checks.ts";
import { checkBackups, checkDiskSpace } from "../../../node/checks/backups.ts";
import { checkClients } from "../../../node/checks/clients.ts";
import { checkSettings } from "../../../node/checks/settings.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { choice, duration, parsed, repeated, size, toggle, withDefault } from "../../flags.ts";
import { tempDir, tempDirFlag } from "../snapshot/flags.ts";

export default defineCommand({
  summary: "find what is wrong, or will be: disks, links, the leader, certificates, quota, data, backups",
  description: "Any finding is exit 3, and so is a check that could not be made. Without quorum it checks what it " +
    "can, and exits 4. It watches etcd's metrics for some seconds if anything looks wrong. " +
    `Over ${formatSize(BRIEF_HASH_BYTES)}, the members' data is compared only with --hash or under a CORRUPT alarm.`,
  flags: {
    skip: {
      ...repeated(choice(CHECKS, `leave out a check: ${CHECKS.join(", ")}`)),
      placeholder: "CHECK",
    },
    hash: toggle("compare the members' data at any size; each voter's writes wait while it hashes, and some may fail"),
    expiresWithin: withDefault(duration("report certificates that expire this soon"), "30d"),
    proxyHost: repeated(parsed(
      "HOST",
      "an address or name by which clients dial a proxy (default: where the running proxies listen, else 127.0.0.1)",
      parseHost,
    )),
    quota: size("etcd's --quota-backend-bytes, for members that do not tell it"),
    upgradeTo: parsed("VERSION", "check only what stands in the way of this etcd, such as 3.6", parseTarget),
    ...tempDirFlag,
  },
  examples: ["quorate doctor", "quorate doctor --skip data --expires-within 90d --json"],
  // It may watch the members for 11 s.
  timeoutMs: ({ upgradeTo, hash }) => upgradeTo === undefined && !hash ? 3 * TIMEOUTS.look : TIMEOUTS.change,
  async run(context, { flags }) {
    const { out, deadline } = context;
    if (flags.quota === 0) throw new QuorateError("usage", "--quota: 0 is no size; etcd reads it as 2GiB");
    const wanted: Check[] = flags.upgradeTo ? ["members", "upgrade"] : CHECKS.filter((check) => check !== "upgrade");
    const checks = wanted.filter((check) => !flags.skip.includes(check));
    if (flags.hash && !checks.includes("data")) {
      throw new QuorateError("usage", "--hash is for the data check, which --skip data and --upgrade-to leave out");
    }
    const cluster = await context.cluster();
    const view = await examine(cluster, { signal: deadline.signal, remainingMs: deadline.remainingMs / 3 });
    if (view.kine) {
      throw new QuorateError(
        "refused",
        'the endpoint is kine, which doctor cannot check; "quorate health" works with it',
      );
    }
    const upgrade = async (signal: AbortSignal): Promise<CheckOutcome> => {
      const { checkUpgrade } = await import("../../../node/checks/upgrade.ts");
      return await checkUpgrade(cluster, view, flags.upgradeTo!, {
        ...context.reporting,
        signal,
        tempDir: tempDir(context, flags),
      });
    };
    let issued: IssuedClient[] = [];
    const clients = async (signal: AbortSignal): Promise<CheckOutcome> => {
      const outcome = await checkClients(cluster.access, view, signal);
      issued = outcome.clients;
      return outcome;
    };
    const options = {
      checks,
      access: cluster.access,
      env: context.host.env,
      expiresWithinMs: flags.expiresWithin,
      quotaBytes: flags.quota,
      proxyHosts: flags.proxyHost,
      hash: flags.hash,
      joined: {
        upgrade,
        clients,
        "settings": (signal: AbortSignal) => checkSettings(cluster.access, view, signal),
        "backups": (signal: AbortSignal) => checkBackups(cluster.access, view, signal),
        "disk-space": (signal: AbortSignal) => checkDiskSpace(cluster.access, view, signal),
      },
    };
    const [diagnosis, aboutTokens] = await Promise.all([
      diagnose(view, options, deadline),
      tokenWarnings(view, options, deadline),
    ]);
    const { findings } = diagnosis;
    const warnings = [...aboutTokens, ...diagnosis.warnings];
    for (const warning of warnings) context.log.warn(warning);
    const skipped = CHECKS.filter((check) => !checks.includes(check) || diagnosis.skipped.includes(check));
    const passed = checks.filter((check) =>
      !skipped.includes(check) && !findings.some((finding) => finding.check === check)
    );
    const expiries = issued.map(({ name, node, folder, untilMs }) => ({
      name,
      node,
      folder,
      expiresAt: formatTime(untilMs),
    }));
    out.result({ clusterId: clusterIdOf(view) ?? null, findings, warnings, passed, skipped, clients: expiries }, [
      ...expiries.map(({ name, node, expiresAt }) =>
        printable(`the client ${name} on ${node} expires at ${expiresAt}`)
      ),
      ...findings.flatMap(({ check, message, remedy }) => [
        `${out.paint("yellow", check)}: ${printable(message)}`,
        `  what to do: ${printable(remedy)}`,
      ]),
      [
        findings.length === 0 ? out.paint("green", "no findings") : plural(findings.length, "finding"),
        ...(passed.length > 0 ? [`passed: ${passed.join(", ")}`] : []),
        ...(skipped.length > 0 ? [`skipped: ${skipped.join(", ")}`] : []),
      ].join("; "),
    ]);
    return !view.quorum ? "unavailable" : findings.length > 0 ? "degraded" : undefined;
  },
});

function parseHost(text: string): string {
  const { address } = parseEndpoint(text);
  if (address.transport === "tcp") return address.hostname;
  throw new QuorateError("usage", `${quote(text)} is a socket; give the host name that its clients verify`);
}
