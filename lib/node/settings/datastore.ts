// The SQL URL of a node that runs kine.
import { orUndefined, QuorateError } from "../../core/errors.ts";

/** Errors never show the URL, which may hold a password. */
export function checkDatastoreUrl(url: string, peers: string[]): void {
  const scheme = /^([a-z\d]+):\/\//.exec(url)?.[1];
  if (scheme === undefined || !["sqlite", "postgres", "postgresql", "mysql"].includes(scheme)) {
    throw new QuorateError(
      "usage",
      "--datastore-file must hold a URL that starts with sqlite://, postgres:// or mysql://",
    );
  }
  // SQLite would take it for a part of the file's name, and start empty.
  if (/\s#/.test(url)) throw new QuorateError("usage", "--datastore-file must hold the URL alone, with no comment");
  if (scheme === "sqlite" && peers.length > 1) {
    throw new QuorateError(
      "usage",
      "each node would have a SQLite file of its own; leave out --peers, or use a SQL server",
    );
  }
}

export function passwordsIn(url: string): string[] {
  const written = [/^\w+:\/\/[^:@/]*:(.+)@/s.exec(url)?.[1], /[?&]password=([^&]+)/.exec(url)?.[1]];
  return written.flatMap((text) => text ? [text, orUndefined(() => decodeURIComponent(text)) ?? text] : []);
}
