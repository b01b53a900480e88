import { messageOf, QuorateError } from "../../../core/errors.ts";
import { printable } from "../../../core/text.ts";
import { formatTime } from "../../../core/units.ts";
import { renewClients } from "../../../node/clients/renew.ts";
import { defineCommand } from "../../command.ts";
import { dryRunFlag } from "../../flags.ts";
import { existingStore, ROLLING_MS } from "../node/shared.ts";

export default defineCommand({
  summary: "renew the clients' certificates that this machine has issued and that are due, and run their hooks",
  description: "A timer runs it, so you need it only to hurry, or to see why a renewal fails. It needs a quorum.",
  flags: { dryRun: dryRunFlag },
  examples: ["quorate cert renew"],
  timeoutMs: ROLLING_MS,
  async run(context, { flags: { dryRun } }) {
    const { log, out, host: { env } } = context;
    const renewals = await renewClients(await existingStore(context), { ...context.reporting, env, dryRun });
    const clients = renewals.map(({ name, folder, outcome, untilMs, error }) => ({
      name,
      folder,
      outcome,
      expiresAt: untilMs === undefined ? null : formatTime(untilMs),
      problem: error === undefined ? null : messageOf(error),
    }));
    const lines = clients.flatMap(({ name, folder, outcome, expiresAt }) => {
      if (outcome === "removed") return `${name} has been removed, so ${folder} is no longer renewed`;
      return outcome === "renewed"
        ? `${dryRun ? "would renew" : "renewed"} ${name} in ${folder}, until ${expiresAt}`
        : [];
    });
    for (const { name, folder, outcome, problem } of clients) {
      if (outcome === "absent") log.info(`${name} is left out, since ${folder} is not there`);
      if (problem) log.error(`${name} in ${folder} is not renewed: ${problem}`);
    }
    const { error } = renewals.find(({ outcome }) => outcome === "failed") ?? {};
    if (lines.length === 0 && !error) log.info("nothing is due");
    out.result({ changed: lines.length > 0, dryRun, clients }, lines.map(printable));
    return !error ? undefined : error instanceof QuorateError ? error.kind : "failed";
  },
});
