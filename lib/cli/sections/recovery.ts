import type { Section } from "../command.ts";

export const recoverySection: Section = {
  title: "Compaction and recovery",
  groups: { recover: "cure a full cluster, or plan for lost quorum" },
  commands: {
    "compact": () => import("../commands/compact.ts"),
    "recover nospace": () => import("../commands/recover-nospace.ts"),
    "recover plan": () => import("../commands/recover-plan.ts"),
  },
};
