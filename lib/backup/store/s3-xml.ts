// S3's replies are flat XML with no nested elements of the same name, so cutting at the tags reads them.
import { QuorateError } from "../../core/errors.ts";

const ENTITIES: Record<string, string> = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'" };

function elements(xml: string, tag: string): string[] {
  return xml.split(`<${tag}>`).slice(1).flatMap((rest) => {
    const end = rest.indexOf(`</${tag}>`);
    return end < 0 ? [] : [rest.slice(0, end)];
  });
}

export function xmlText(xml: string, tag: string): string | undefined {
  return elements(xml, tag)[0]?.replace(
    /&(?:#(x[\da-f]{1,5}|\d{1,6})|(amp|lt|gt|quot|apos));/gi,
    (all, code, name) => code ? String.fromCodePoint(Number(code.replace(/^x/i, "0x"))) : ENTITIES[name] ?? all,
  );
}

export function escapeXml(text: string): string {
  return text.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`);
}

/** `next` is the query for the page after it, if there is one. Half a page throws: a proxy's error page must not pass for an empty bucket. */
export function parseListing(
  xml: string,
): { objects: { key: string; size: number; modifiedMs: number }[]; next?: Record<string, string> } {
  const notAListing = (): QuorateError =>
    new QuorateError("failed", "the reply is not a whole S3 listing; check --s3-endpoint and --s3-addressing");
  const truncated = xmlText(xml, "IsTruncated") === "true";
  if (!xml.includes("</ListBucketResult>")) throw notAListing();
  const objects = elements(xml, "Contents").map((object) => {
    const key = xmlText(object, "Key");
    const size = Number(xmlText(object, "Size"));
    if (key === undefined || !Number.isSafeInteger(size)) throw notAListing();
    return { key, size, modifiedMs: Date.parse(xmlText(object, "LastModified") ?? "") || 0 };
  });
  if (!truncated) return { objects };
  const token = xmlText(xml, "NextContinuationToken");
  if (token) return { objects, next: { "continuation-token": token } };
  // Version 1 of the listing goes on after a key.
  const marker = xmlText(xml, "NextMarker") || objects.at(-1)?.key;
  if (!marker) throw notAListing();
  return { objects, next: { marker } };
}
