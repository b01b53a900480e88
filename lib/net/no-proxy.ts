import { BlockList, isIP } from "node:net";
import { isIp, type TcpAddress, tryParseEndpoint } from "../core/endpoint.ts";
import { splitList } from "../core/text.ts";

type Matcher = (target: TcpAddress) => boolean;

/** Reads `NO_PROXY` as Go programs do, and like them passes over an entry that makes no sense. */
export function parseNoProxy(list: string): Matcher {
  const matchers = splitList(list.toLowerCase()).flatMap((entry) =>
    (entry === "*" ? () => true : entry.includes("/") ? subnetMatcher(entry) : hostMatcher(entry)) ?? []
  );
  return (target) => matchers.some((matches) => matches(target));
}

function subnetMatcher(entry: string): Matcher | undefined {
  const [, network = "", bits] = /^([\da-f.:]+)\/(\d{1,3})$/.exec(entry) ?? [];
  const version = isIP(network);
  if (version === 0 || Number(bits) > (version === 4 ? 32 : 128)) return undefined;
  const family = version === 4 ? "ipv4" : "ipv6";
  const subnet = new BlockList();
  subnet.addSubnet(network, Number(bits), family);
  return ({ hostname }) => isIP(hostname) === version && subnet.check(hostname, family);
}

/** `example.com` is that name and those under it; `.example.com` and `*.example.com` are only those under it. */
function hostMatcher(entry: string): Matcher | undefined {
  const name = entry.replace(/^\*?\./, "");
  const address = tryParseEndpoint(name, { port: 0, anyPort: true })?.address;
  if (address?.transport !== "tcp") return undefined;
  return ({ hostname, port }) =>
    (address.port === 0 || address.port === port) &&
    ((name === entry && hostname === address.hostname) ||
      (!isIp(hostname) && hostname.endsWith(`.${address.hostname}`)));
}
