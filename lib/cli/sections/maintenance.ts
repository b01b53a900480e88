import type { Section } from "../command.ts";

export const maintenanceSection: Section = {
  title: "Maintenance",
  groups: { maintenance: "the right to stop one member: begin, end, run, list" },
  commands: {
    "maintenance begin": () => import("../commands/maintenance-begin.ts"),
    "maintenance end": () => import("../commands/maintenance-end.ts"),
    "maintenance run": () => import("../commands/maintenance-run.ts"),
    "maintenance list": () => import("../commands/maintenance-list.ts"),
    "leader": () => import("../commands/leader.ts"),
    "defrag": () => import("../commands/defrag.ts"),
  },
};
