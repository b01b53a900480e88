import { plainMember } from "../../../core/member.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";

export default defineCommand({
  summary: "list the members",
  description: "Without quorum it still answers, with a warning that the list is one member's local view.",
  flags: {},
  examples: ["quorate member list", "quorate member list --json"],
  timeoutMs: TIMEOUTS.look,
  async run(context) {
    const view = await context.listedMembers();
    const members = view.members.map(plainMember);
    const rows = members.map((member) => [
      member.id,
      member.name || "-",
      `${member.learner ? "learner" : "voter"}${member.started ? "" : ", unstarted"}`,
      member.peerUrls.join(","),
      member.clientUrls.join(",") || "-",
    ]);
    context.out.result(
      { clusterId: view.clusterId, localView: !view.quorum, members },
      context.out.table(["ID", "NAME", "ROLE", "PEER URLS", "CLIENT URLS"], rows),
    );
  },
});
