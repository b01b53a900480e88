import type { Section } from "../command.ts";

export const storageSection: Section = {
  title: "Keys and values",
  commands: {},
};
