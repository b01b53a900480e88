import type { Section } from "../command.ts";

export const recoverySection: Section = {
  title: "Compaction and recovery",
  commands: {},
};
