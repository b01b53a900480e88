import { uniqueEndpoints } from "../../../core/endpoint.ts";
import { QuorateError } from "../../../core/errors.ts";
import { clientEndpoints } from "../../../core/member.ts";
import { printable } from "../../../core/text.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";

export default defineCommand({
  summary: "print the started voters' client URLs, comma-separated",
  description: "Voters that are down are included. Learners, which refuse most calls, are not.",
  flags: {},
  examples: ["ETCDCTL_ENDPOINTS=$(quorate endpoints) && export ETCDCTL_ENDPOINTS"],
  timeoutMs: TIMEOUTS.look,
  async run(context) {
    const view = await context.listedMembers();
    const voters = view.members.filter((member) => member.started && !member.learner);
    const endpoints = uniqueEndpoints(voters.flatMap(clientEndpoints)).map((endpoint) => endpoint.url);
    if (endpoints.length === 0) {
      throw new QuorateError(
        "failed",
        "no voter advertises a client URL that can be dialled; check etcd's --advertise-client-urls",
      );
    }
    context.out.result(
      { clusterId: view.clusterId, localView: !view.quorum, endpoints },
      printable(endpoints.join(",")),
    );
  },
});
