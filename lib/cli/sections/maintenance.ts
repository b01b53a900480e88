import type { Section } from "../command.ts";

export const maintenanceSection: Section = {
  title: "Maintenance",
  commands: {},
};
