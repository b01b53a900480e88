import { Buffer } from "node:buffer";
import { createPrivateKey, X509Certificate } from "node:crypto";
import { dirname, resolve } from "node:path";
import { type Endpoint, tryParseEndpoint } from "../../core/endpoint.ts";
import { blaming, QuorateError } from "../../core/errors.ts";
import { listAt, textAt, valueAt } from "../../core/json.ts";
import { decodeText, quote } from "../../core/text.ts";
import { parseCertificates, parsePrivateKey } from "../../net/pem.ts";
import { directRoute, type Route } from "../../net/route.ts";
import type { Trust } from "../../net/tls-socket.ts";
import { parseEgressUrl, tunnelRoute } from "../../net/tunnel.ts";
import { readInputText, readSecret } from "../../sys/files.ts";
import { readDocument } from "../document.ts";

export interface ApiAccess {
  endpoint: Endpoint;
  /** The path in the server's URL, without a final slash. */
  basePath: string;
  route: Route;
  tls: Trust;
  token?: string;
}

/** The current context. Relative paths start at the file's folder, as with kubectl. */
export async function readKubeconfig(path: string): Promise<ApiAccess> {
  const name = `the kubeconfig ${quote(path)}`;
  const bad = (why: string): Error => new QuorateError("usage", `${name} ${why}`);
  const { cluster, user } = currentContext(await readDocument(path, "the kubeconfig"), bad);
  const beside = (file: string): string => resolve(dirname(path), file);
  const pem = async (
    section: unknown,
    field: string,
    parse: (text: string, what: string) => { pem: string },
  ): Promise<string | undefined> => {
    const [inline, file] = [textAt(section, `${field}-data`), textAt(section, field)];
    if (inline) return parse(decodeText(Buffer.from(inline, "base64")), `${field}-data in ${name}`).pem;
    const what = `the kubeconfig's ${field}`;
    return file && parse(await readInputText(beside(file), what), `${what} ${quote(beside(file))}`).pem;
  };

  const [, origin = "", basePath = ""] = /^((?:https?:\/\/)?[^/]+)((?:\/[\w.~%:-]+)*)\/?$/i
    .exec(textAt(cluster, "server") ?? "") ?? [];
  const endpoint = tryParseEndpoint(origin, { tls: true, port: /^http:/i.test(origin) ? 80 : 443 });
  if (!endpoint) throw bad("has no server URL like https://10.0.0.1:6443");
  const tls: Trust = {
    ca: await pem(cluster, "certificate-authority", parseCertificates),
    cert: await pem(user, "client-certificate", parseCertificates),
    key: await pem(user, "client-key", parsePrivateKey),
    serverName: textAt(cluster, "tls-server-name"),
    unverified: valueAt(cluster, "insecure-skip-tls-verify") === true,
  };
  if ((tls.cert === undefined) !== (tls.key === undefined)) {
    throw bad("must have both a client certificate and its key");
  }
  if (tls.cert && tls.key && !new X509Certificate(tls.cert).checkPrivateKey(createPrivateKey(tls.key))) {
    throw bad("has a client key that does not match its certificate");
  }
  const tokenFile = textAt(user, "tokenFile");
  const token = tokenFile ? await readSecret(beside(tokenFile), "the kubeconfig's tokenFile") : textAt(user, "token");
  if (token !== undefined && !/^[\x21-\x7e]+$/.test(token)) throw bad("has a token with a space or an odd character");
  const plugIn = ["exec", "auth-provider"].find((field) => valueAt(user, field));
  if (plugIn && token === undefined && tls.cert === undefined) {
    throw bad(
      `gets its credentials from an ${plugIn} plug-in, which quorate does not run; ` +
        "use one with a client certificate or a token, such as /etc/kubernetes/admin.conf",
    );
  }
  const proxyUrl = textAt(cluster, "proxy-url");
  const egress = proxyUrl && blaming(`proxy-url in ${name}`, () => parseEgressUrl(proxyUrl));
  // Like kubectl, never send a token without TLS.
  return {
    endpoint,
    basePath,
    tls,
    token: endpoint.tls ? token : undefined,
    route: egress ? tunnelRoute(egress) : directRoute,
  };
}

function currentContext(config: unknown, bad: (why: string) => Error): { cluster: unknown; user: unknown } {
  const entry = (kind: string, name: string): unknown => {
    const found = listAt(config, `${kind}s`).find((each) => textAt(each, "name") === name);
    if (found === undefined) throw bad(`has no ${kind} named ${quote(name)}`);
    return valueAt(found, kind);
  };
  const contexts = listAt(config, "contexts");
  const current = textAt(config, "current-context") ??
    (contexts.length === 1 ? textAt(contexts[0], "name") : undefined);
  if (current === undefined) throw bad('has no current-context; choose one with "kubectl config use-context"');
  const context = entry("context", current);
  const user = textAt(context, "user");
  return { cluster: entry("cluster", textAt(context, "cluster") ?? ""), user: user && entry("user", user) };
}
