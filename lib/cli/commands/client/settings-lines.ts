// The lines for a client's own configuration.
import { join } from "node:path";
import { commandLine } from "../../../core/steps.ts";
import { printable } from "../../../core/text.ts";
import type { ClientKind } from "../../../node/rules/tenants.ts";

export interface ClientSettings {
  name: string;
  kind?: ClientKind;
  folder: string;
  prefixes: string[];
  hasPassword: boolean;
  /** The node's proxy, as host:port. */
  address: string;
}

/** They hold no secret, so that they can go to a log. */
export function settingsLines(
  { name, kind, folder, prefixes: [prefix], hasPassword, address }: ClientSettings,
): string[] {
  const [ca, cert, key, password] = ["ca.crt", "client.crt", "client.key", "password"].map((file) =>
    join(folder, file)
  );
  const assignments = (values: Record<string, string>): string[] =>
    Object.entries(values).map(([setting, value]) => `${setting}=${commandLine(value)}`);
  const url = `https://${address}`;
  switch (kind) {
    case "kubernetes":
      return assignments({
        "--etcd-servers": url,
        "--etcd-cafile": ca,
        "--etcd-certfile": cert,
        "--etcd-keyfile": key,
        "--etcd-prefix": prefix.slice(0, -1),
        "--etcd-compaction-interval": "0",
      });
    case "patroni": {
      const [, namespace, scope] = /^(.*\/)([^/]+)\/$/.exec(prefix)!;
      const yaml = (text: string): string => /^\/[\w/.-]*$/.test(text) ? text : printable(JSON.stringify(text));
      return [
        `scope: ${yaml(scope)}`,
        `namespace: ${yaml(namespace)}`,
        "etcd3:",
        `  hosts: ${yaml(address)}`,
        "  use_proxies: true",
        "  protocol: https",
        ...Object.entries({ cacert: ca, cert, key, username: name }).map(([setting, value]) =>
          `  ${setting}: ${yaml(value)}`
        ),
        `  password: # the text of ${printable(password)}`,
      ];
    }
    case "proxy":
      return assignments({ QUORATE_CACERT: ca, QUORATE_CERT: cert, QUORATE_KEY: key });
    default:
      return [
        ...assignments({ ETCDCTL_ENDPOINTS: url, ETCDCTL_CACERT: ca, ETCDCTL_CERT: cert, ETCDCTL_KEY: key }),
        ...hasPassword
          ? [...assignments({ ETCDCTL_USER: name }), `ETCDCTL_PASSWORD="$(cat ${commandLine(password)})"`]
          : [],
      ];
  }
}
