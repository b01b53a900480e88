import { tryParseId } from "../core/member.ts";

/**
 * The ID, if a MEMBER that is not in the list can only have been one. "db1" and "cafe" are hex too, but far more
 * likely to be mistyped names.
 */
export function unmistakableId(reference: string | undefined): string | undefined {
  return /^(0x[\da-f]+|[\da-f]{8,})$/i.test(reference?.trim() ?? "") ? tryParseId(reference!) : undefined;
}
