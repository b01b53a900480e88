import type { Section } from "../command.ts";

export const membersSection: Section = {
  title: "Changing members",
  commands: {},
};
