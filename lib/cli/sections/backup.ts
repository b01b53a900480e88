import type { Section } from "../command.ts";

export const backupSection: Section = {
  title: "Backups",
  groups: { snapshot: "save, list, prune, verify and restore snapshots" },
  commands: {
    "snapshot save": () => import("../commands/snapshot-save.ts"),
    "snapshot list": () => import("../commands/snapshot-list.ts"),
    "snapshot prune": () => import("../commands/snapshot-prune.ts"),
    "snapshot reconcile": () => import("../commands/snapshot-reconcile.ts"),
    "snapshot verify": () => import("../commands/snapshot-verify.ts"),
    "snapshot restore": () => import("../commands/snapshot-restore.ts"),
  },
};
