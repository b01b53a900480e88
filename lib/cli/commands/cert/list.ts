import { messageOf, QuorateError } from "../../../core/errors.ts";
import { formatDuration, formatTime } from "../../../core/units.ts";
import { givenTlsPaths } from "../../../discovery/choose.ts";
import { findPresets } from "../../../discovery/presets/preset.ts";
import { resolveAccess } from "../../../discovery/resolve.ts";
import { Cluster } from "../../../cluster/cluster.ts";
import { limitsWithin } from "../../../cluster/look.ts";
import { whyUnreachable } from "../../../cluster/view.ts";
import {
  type CertificateSearch,
  certificatesInFiles,
  certificatesOnPeerPorts,
  presetCertificatePaths,
} from "../../../inspect/certificate-search.ts";
import { subjectOfCertificate } from "../../../net/pem.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import type { Context } from "../../context.ts";
import type { GlobalValues } from "../../global-flags.ts";

export default defineCommand({
  summary: "list etcd's certificates on this node and on each member's peer port, the soonest to expire first",
  description: "It works under every preset, and lists the files even while no member answers.",
  flags: {},
  examples: ["quorate cert list"],
  timeoutMs: 3 * TIMEOUTS.look,
  async run(context) {
    const { host: { env }, globals: { nodeDir } } = context;
    const globals: GlobalValues = nodeDir
      ? { ...context.globals, preset: "node", presetDir: nodeDir }
      : context.globals;
    const presets = await findPresets(globals, env);
    const { cacert, cert } = givenTlsPaths(globals, env, presets.some(({ named }) => named));
    const paths = [...(await Promise.all(presets.map(presetCertificatePaths))).flat(), cacert ?? [], cert ?? []].flat();
    const searches = await Promise.all([
      context.reading(certificatesInFiles([...new Set(paths)])),
      onPeerPorts(context, globals).catch((error) => ({
        sightings: [],
        warnings: [`the peer ports were not seen: ${messageOf(error)}`],
      })),
    ]);
    for (const warning of searches.flatMap(({ warnings }) => warnings)) context.log.warn(warning);
    const certificates = searches.flatMap(({ sightings }) => sightings).map(({ place, member, certificate }) => ({
      place,
      memberId: member?.id ?? null,
      subject: subjectOfCertificate(certificate),
      issuer: (certificate.issuer ?? "").replaceAll("\n", ", "),
      ca: certificate.ca,
      expiresAt: formatTime(Date.parse(certificate.validTo)),
    })).sort((a, b) => Date.parse(a.expiresAt) - Date.parse(b.expiresAt));
    if (certificates.length === 0) {
      throw new QuorateError("not-found", "no certificate was found; give --preset, or --cacert and --cert");
    }
    const rows = certificates.map(({ expiresAt, place, subject }) => {
      const leftMs = Date.parse(expiresAt) - Date.now();
      return [expiresAt, leftMs > 0 ? formatDuration(leftMs) : "expired", place, subject];
    });
    context.out.result({ certificates }, context.out.table(["EXPIRES", "IN", "WHERE", "SUBJECT"], rows));
  },
});

async function onPeerPorts(context: Context, globals: GlobalValues): Promise<CertificateSearch> {
  const { signal, log, host: { env }, deadline } = context;
  using cluster = new Cluster(await context.reading(resolveAccess(globals, { env, log, signal })), { signal, log });
  const view = await cluster.look({ listOnly: true, ...limitsWithin(deadline.remainingMs / 2) });
  if (view.clusterId === undefined) throw new Error(whyUnreachable(view));
  return await certificatesOnPeerPorts(view, cluster.access, signal);
}
