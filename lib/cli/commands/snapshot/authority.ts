// The sealed CA in a backup of managed nodes. Only for such a backup is the code for certificates loaded.
import { Buffer } from "node:buffer";
import type { Past } from "../../../backup/past.ts";
import { tokenIdOf } from "../../../discovery/sources/node-token.ts";
import { AUTHORITY_KEY } from "../../../node/state/entries.ts";

export interface CaVerdict {
  ca: "opened" | "unchecked" | "none";
  /** The ID of the token that it needs, where it says so. */
  tokenId: string | null;
}

/** Throws unless a reset of an empty machine could take the CA from it. `what` names the backup. */
export async function checkBackupCa(
  past: Past,
  what: string,
  token: string | undefined,
): Promise<CaVerdict> {
  if (!await past.get(Buffer.from(AUTHORITY_KEY))) return { ca: "none", tokenId: null };
  const { openBackupAuthority, requireSealedAuthority } = await import("../../../node/pki/backup-copy.ts");
  if (token === undefined) return { ca: "unchecked", tokenId: await requireSealedAuthority(past, what) ?? null };
  await openBackupAuthority(past, token, what);
  return { ca: "opened", tokenId: tokenIdOf(token) };
}
