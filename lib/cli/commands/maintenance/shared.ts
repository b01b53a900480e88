import { hostname } from "node:os";
import { Operation } from "../../../coordination/operation.ts";
import { proxyLabel } from "../../../coordination/registry.ts";
import { QuorateError } from "../../../core/errors.ts";
import { printable } from "../../../core/text.ts";
import type { Begun } from "../../../maintenance/begin.ts";
import { allowFailingClientsFlag, type Flag, parsed, toggle } from "../../flags.ts";
import { selfFlag } from "../../member-argument.ts";

function oneLine(placeholder: string, help: string, maxLength: number): Flag<string | undefined> {
  return parsed(placeholder, help, (written) => {
    const value = written.trim();
    if (value === "") throw new QuorateError("usage", "the value is empty");
    if (value.length > maxLength) throw new QuorateError("usage", `it is over the limit of ${maxLength} characters`);
    if (printable(value) !== value) throw new QuorateError("usage", "it must be one line, without control characters");
    return value;
  });
}

const holder = oneLine("NAME", "who holds the reservation (default: the host name)", 253);
export const holderFlag: Flag<string> = { ...holder, read: (texts) => holder.read(texts) ?? hostname() };

/** What `maintenance begin` and `maintenance run` share. */
export const beginFlags = {
  self: selfFlag,
  holder: holderFlag,
  reason: oneLine("TEXT", "why, for whoever has to wait", 1000),
  allowOutage: toggle("accept that a cluster of one or two voters stops with this member"),
  allowFailingClients: allowFailingClientsFlag,
  force: toggle("go on although the cluster would lose quorum, or NOSPACE lets no reservation be written"),
  dryRun: toggle("say whether it would be granted now, and change nothing"),
};

export function begunDocument({ cluster }: Operation, begun: Begun): Record<string, unknown> {
  const { member, changed, newLeader, acknowledged, silent } = begun;
  return {
    clusterId: cluster.id,
    member: { id: member.id, name: member.name },
    changed,
    leaderMovedTo: newLeader ? { id: newLeader.id, name: newLeader.name } : null,
    proxies: { acknowledged: acknowledged.map(proxyLabel), silent: silent.map(proxyLabel) },
  };
}
