import { parseTimeMs } from "../../../core/units.ts";
import { count, parsed, text, toggle } from "../../flags.ts";
import { identityFlag, s3Flags, tempDirFlag } from "./flags.ts";

export const momentFlags = {
  from: text("LOCATION", "take a moment from the snapshots and the journal there (default: the newest)"),
  at: parsed(
    "TIME",
    "with --from: this time, like 2026-01-01T03:00:00Z, or 10m for that long ago",
    (time) => parseTimeMs(time, Date.now()),
  ),
  revision: count("as it was at this revision", 1),
  chain: text("ID", "with --from: only this chain of the journal"),
  ...identityFlag,
};

export const allowOldUsersFlag = toggle(
  "with --from: restore a moment whose users and roles were not saved, with older ones",
);

export const sourceFlags = {
  snapshot: text("SNAPSHOT", "read this file or s3://bucket/key, and not the cluster"),
  ...momentFlags,
  ...tempDirFlag,
  ...s3Flags,
};
