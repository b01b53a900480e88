import type { Endpoint } from "../../core/endpoint.ts";
import { QuorateError } from "../../core/errors.ts";
import { listAt, textAt, tryParseJson } from "../../core/json.ts";
import { quote } from "../../core/text.ts";
import { httpGet } from "../../net/http-get.ts";
import type { Logger } from "../../sys/log.ts";
import { CLIENT_URLS_ANNOTATION } from "../presets/kubeadm.ts";
import { dialable } from "../presets/layout.ts";
import type { ApiAccess } from "./kubeconfig.ts";
import { statusFailure } from "./status-failure.ts";

const SELECTOR = "component=etcd,tier=control-plane";
// With resourceVersion=0 the API server answers from its cache, so this works while etcd has no quorum.
const PODS = `/api/v1/namespaces/kube-system/pods?labelSelector=${encodeURIComponent(SELECTOR)}&resourceVersion=0`;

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
