import { formatTime } from "../../../core/units.ts";
import { listClients } from "../../../node/commands/clients/list.ts";
import { UNENFORCEABLE } from "../../../node/rules/tenants.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { existingStore } from "../node/shared.ts";

const RENEWAL_WORDS = { none: "no timer", written: "timer, no hook", loaded: "timer", absent: "folder gone" };

export default defineCommand({
  summary: "list the clients of the whole cluster: their prefixes, where their files are, and when those expire",
  flags: {},
  examples: ["quorate client list"],
  timeoutMs: 3 * TIMEOUTS.look,
  async run(context) {
    const listed = await listClients(await existingStore(context), context.reporting);
    const clients = listed.clients.map(({ name, grants, entry }) => ({
      name,
      prefixes: grants?.filter(({ prefix }) => prefix).map(({ key }) => key) ?? null,
      readOnly: grants?.every(({ writes }) => !writes) ?? null,
      node: entry?.node ?? null,
      folder: entry?.folder ?? null,
      expiresAt: entry ? formatTime(entry.untilMs) : null,
      renewal: entry?.renewal ?? "none" as const,
      problem: entry?.problem ?? null,
    }));
    const rows = clients.map(({ name, prefixes, readOnly, node, folder, expiresAt, renewal, problem }) => [
      name,
      prefixes ? `${prefixes.join(" ")}${readOnly ? " (read-only)" : ""}` : "-",
      ...[node, folder, expiresAt].map((cell) => cell ?? "-"),
      problem ? `fails: ${problem}` : RENEWAL_WORDS[renewal] ?? "-",
    ]);
    const { enforced = null } = listed;
    if (enforced === false && rows.length > 0) {
      context.log.info("etcd's authentication is off, so each of them can use every key");
    } else if (enforced === null && clients.some(({ prefixes }) => prefixes)) context.log.warn(UNENFORCEABLE);
    context.out.result(
      { enforced, clients },
      context.out.table(["NAME", "PREFIXES", "NODE", "FOLDER", "EXPIRES", "RENEWAL"], rows),
    );
  },
});
