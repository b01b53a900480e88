import type { Found } from "../snapshot/inventory.ts";
import type { Verified } from "../snapshot/verify.ts";

/** One snapshot, as every `snapshot` command's JSON has it. What only a record tells is null without one. */
export function snapshotJson(found: Found | Verified): Record<string, unknown> {
  const { name, place, size, createdMs, record } = found;
  const checked = "sha256" in found ? found : undefined;
  return {
    name,
    place,
    s3Endpoint: record?.s3Endpoint ?? null,
    createdAt: new Date(createdMs).toISOString(),
    size,
    compressed: checked?.compressed ?? record?.compressed ?? name.endsWith(".zip"),
    revision: checked?.contents?.revision ?? record?.revision ?? null,
    sha256: (checked?.sha256 ?? record?.sha256) || null,
    clusterId: record?.clusterId ?? null,
    node: record?.node ?? null,
    base: record?.base ?? null,
    memberId: record?.memberId ?? null,
    etcdVersion: record?.etcdVersion ?? null,
    members: record?.members ?? null,
    problem: found.problem ?? null,
  };
}
