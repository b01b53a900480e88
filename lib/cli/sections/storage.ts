import type { Section } from "../command.ts";

export const storageSection: Section = {
  title: "Keys and values",
  groups: { kv: "read and write keys as kube-apiserver stores them" },
  commands: {
    "kv get": () => import("../commands/kv-get.ts"),
    "kv list": () => import("../commands/kv-list.ts"),
    "kv put": () => import("../commands/kv-put.ts"),
    "kv delete": () => import("../commands/kv-delete.ts"),
  },
};
