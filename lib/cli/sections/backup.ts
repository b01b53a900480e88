import type { Section } from "../command.ts";

export const backupSection: Section = {
  title: "Backups",
  commands: {},
};
