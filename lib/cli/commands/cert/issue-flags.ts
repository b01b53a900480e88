// What `cert issue` and `client add` both take.
import { resolve } from "node:path";
import { QuorateError } from "../../../core/errors.ts";
import type { IssueOptions, IssueRequest } from "../../../node/clients/issue.ts";
import { parseClientName } from "../../../node/rules/clients.ts";
import { findOwner } from "../../../sys/accounts.ts";
import type { Context } from "../../context.ts";
import { dryRunFlag, duration, required, text, toggle, type Values, withDefault } from "../../flags.ts";

const MAX_HOOK_LENGTH = 1000;

export const issueFlags = {
  out: required(text("DIR", "where the files go")),
  noCn: toggle("leave the name out of the certificate, as clients of etcd's JSON gateway need"),
  owner: text("USER", "who gets the files: USER or USER:GROUP (default: whoever has them, or we)"),
  lifetime: withDefault(duration("how long it is valid", 10_000), "365d"),
  onRenew: text("CMD", "a shell command that has the client load new files (default: the one given before)"),
  dryRun: dryRunFlag,
};

export async function issueRequestOf(
  { host: { env } }: Context,
  name: string,
  flags: Values<typeof issueFlags> & { force: boolean },
): Promise<IssueRequest> {
  if ((flags.onRenew?.length ?? 0) > MAX_HOOK_LENGTH) {
    throw new QuorateError("usage", `--on-renew may have ${MAX_HOOK_LENGTH} characters; put the rest in a script`);
  }
  const { noCn, force, dryRun } = flags;
  return {
    ...{ noCn, force, dryRun, name: parseClientName(name), folder: resolve(flags.out) },
    lifetimeMs: flags.lifetime,
    hook: flags.onRenew,
    owner: flags.owner === undefined ? undefined : await findOwner(flags.owner, env),
  };
}

export function issueOptionsOf({ reporting, host: { env } }: Context): IssueOptions {
  return { ...reporting, env };
}
