import { observe } from "../../cluster/observe.ts";
import { requireList } from "../../cluster/view.ts";
import { defineCommand, TIMEOUTS } from "../command.ts";
import { table } from "../output.ts";

export const command = defineCommand({
  summary: "list the members",
  flags: {},
  examples: ["quorate member list --json"],
  timeoutMs: TIMEOUTS.look,
  async run(context) {
    const cluster = await context.cluster();
    const seen = await observe(cluster, { signal: context.signal, listOnly: true, until: (view) => view.quorum });
    const view = requireList(seen, cluster.pinnedId);
    if (!view.quorum) context.log.warn("the cluster has no quorum, so this is one member's local view");
    const members = view.members.map(({ id, name, peerUrls, clientUrls, learner, started }) => (
      { id, name, peerUrls, clientUrls, learner, started }
    ));
    const rows = members.map((member) => [
      member.id,
      member.name || "-",
      `${member.learner ? "learner" : "voter"}${member.started ? "" : ", unstarted"}`,
      member.peerUrls.join(","),
      member.clientUrls.join(",") || "-",
    ]);
    context.out.result(
      { clusterId: view.clusterId, localView: !view.quorum, members },
      table(["ID", "NAME", "ROLE", "PEER URLS", "CLIENT URLS"], rows),
    );
  },
});
