import type { Section } from "../command.ts";

export const inspectSection: Section = {
  title: "Looking",
  groups: { member: "list, add, promote, remove and replace members" },
  commands: {
    "health": () => import("../commands/health.ts"),
    "status": () => import("../commands/status.ts"),
    "wait": () => import("../commands/wait.ts"),
    "endpoints": () => import("../commands/endpoints.ts"),
    "doctor": () => import("../commands/doctor.ts"),
    "member list": () => import("../commands/member-list.ts"),
    "member id": () => import("../commands/member-id.ts"),
  },
};
