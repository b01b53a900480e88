import { resolve } from "node:path";
import { type Address, isLoopback, isUnspecified } from "../core/endpoint.ts";

/** Whether dialling `target` would reach one of these listeners. `localHosts` are this node's names and addresses. */
export function reachesListener(target: Address, listens: Address[], localHosts: string[]): boolean {
  return listens.some((listen) => {
    if (listen.transport === "unix" || target.transport === "unix") {
      return listen.transport === "unix" && target.transport === "unix" &&
        resolve(listen.path) === resolve(target.path);
    }
    if (listen.port !== target.port) return false;
    if (isUnspecified(listen.hostname)) return isLoopback(target.hostname) || localHosts.includes(target.hostname);
    return spellings(target.hostname).some((hostname) => spellings(listen.hostname).includes(hostname));
  });
}

function spellings(hostname: string): string[] {
  return hostname === "localhost" ? ["127.0.0.1", "::1"] : [hostname];
}
