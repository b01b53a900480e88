import type { Section } from "../command.ts";

export const shellSection: Section = {
  title: "Shells",
  commands: {
    "completions": () => import("../commands/completions.ts"),
  },
};
