// The sealed CA in a backup of managed nodes. Only for such a backup is the code for certificates loaded.
import { Buffer } from "node:buffer";
import type { Past } from "../../../backup/past.ts";
import { AUTHORITY_KEY } from "../../../node/state/entries.ts";

export type CaVerdict = "opened" | "unchecked" | "none";

/** Throws unless a reset of an empty machine could take the CA from it. `what` names the backup. */
export async function checkBackupCa(
  past: Past,
  what: string,
  token: string | undefined,
): Promise<CaVerdict> {
  if (!await past.get(Buffer.from(AUTHORITY_KEY))) return "none";
  const { openBackupAuthority, requireSealedAuthority } = await import("../../../node/pki/backup-copy.ts");
  await (token === undefined ? requireSealedAuthority(past, what) : openBackupAuthority(past, token, what));
  return token === undefined ? "unchecked" : "opened";
}
