import type { Section } from "../command.ts";

export const inspectSection: Section = {
  title: "Looking",
  groups: { member: "list, add, promote, remove and replace members" },
  commands: {
    "member list": () => import("../commands/member-list.ts"),
  },
};
