import { Buffer } from "node:buffer";
import { createPrivateKey, X509Certificate } from "node:crypto";
import { dirname, resolve } from "node:path";
import { type Endpoint, tryParseEndpoint } from "../../core/endpoint.ts";
import { blaming, QuorateError } from "../../core/errors.ts";
import { listAt, textAt, tryParseJson, valueAt } from "../../core/json.ts";
import { decodeText, quote } from "../../core/text.ts";
import { httpGet } from "../../net/http-get.ts";
import { parseCertificates, parsePrivateKey } from "../../net/pem.ts";
import { directRoute, type Route } from "../../net/route.ts";
import type { Trust } from "../../net/tls-socket.ts";
import { parseEgressUrl, tunnelRoute } from "../../net/tunnel.ts";
import { readInputText, readSecret } from "../../sys/files.ts";
import type { Logger } from "../../sys/log.ts";
import { readDocument } from "../document.ts";
import { CLIENT_URLS_ANNOTATION } from "../presets/kubeadm.ts";
import { dialable } from "../presets/layout.ts";
import { statusFailure } from "./lookup.ts";

const SELECTOR = "component=etcd,tier=control-plane";
// With resourceVersion=0 the API server answers from its cache, so this works while etcd has no quorum.
const PODS = `/api/v1/namespaces/kube-system/pods?labelSelector=${encodeURIComponent(SELECTOR)}&resourceVersion=0`;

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

/** The client URLs that kubeadm notes on its etcd pods. Having none yet is `unavailable`, which can pass. */
export async function podEndpoints(api: ApiAccess, log: Logger, signal: AbortSignal): Promise<Endpoint[]> {
  const who = `the API server ${api.endpoint.url}`;
  const headers = { accept: "application/json", ...(api.token && { authorization: `Bearer ${api.token}` }) };
  const reply = await httpGet(api.endpoint, api.basePath + PODS, { ...api, who: "the API server", headers, signal });
  if (reply.status !== 200) {
    throw statusFailure(who, "the etcd pods", reply, "the kubeconfig's user must be able to list pods in kube-system");
  }
  const list = tryParseJson(reply.body.toString());
  if (textAt(list, "kind") !== "PodList") throw new QuorateError("failed", `${who} did not answer with a list of pods`);
  const pods = listAt(list, "items").map((pod) => ({
    name: quote(textAt(pod, "metadata", "name") ?? ""),
    endpoints: dialable(textAt(pod, "metadata", "annotations", CLIENT_URLS_ANNOTATION))
      .filter(({ address }) => address.transport === "tcp"),
  }));
  if (pods.length === 0) {
    throw new QuorateError("unavailable", `${who} has no pod in kube-system with the labels ${SELECTOR}`);
  }
  const bare = pods.filter((pod) => pod.endpoints.length === 0);
  const complaints = bare.map((pod) => `the pod ${pod.name} has no URL in the annotation ${CLIENT_URLS_ANNOTATION}`);
  if (bare.length === pods.length) throw new QuorateError("unavailable", complaints[0]);
  for (const complaint of complaints) log.warn(complaint);
  return pods.flatMap((pod) => pod.endpoints);
}
