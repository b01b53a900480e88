import type { Section } from "../command.ts";

export const bootstrapSection: Section = {
  title: "k3s and RKE2",
  groups: { bootstrap: "save, restore and check the encrypted bootstrap data" },
  commands: {
    "bootstrap save": () => import("../commands/bootstrap-save.ts"),
    "bootstrap restore": () => import("../commands/bootstrap-restore.ts"),
    "bootstrap check": () => import("../commands/bootstrap-check.ts"),
  },
};
