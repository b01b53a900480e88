import type { Section } from "../command.ts";

export const proxySection: Section = {
  title: "The local address",
  commands: {
    "proxy": () => import("../commands/proxy.ts"),
    "adopt": () => import("../commands/adopt.ts"),
  },
};
