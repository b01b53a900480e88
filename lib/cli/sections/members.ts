import type { Section } from "../command.ts";

export const membersSection: Section = {
  title: "Changing members",
  commands: {
    "member add": () => import("../commands/member-add.ts"),
    "member promote": () => import("../commands/member-promote.ts"),
    "member join": () => import("../commands/member-join.ts"),
    "member remove": () => import("../commands/member-remove.ts"),
    "member replace": () => import("../commands/member-replace.ts"),
  },
};
