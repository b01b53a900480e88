import type { Section } from "../command.ts";

export const bootstrapSection: Section = {
  title: "k3s and RKE2",
  commands: {},
};
