import type { Command, Section } from "./command.ts";

const SECTIONS: Section[] = [
  {
    title: "Managed nodes",
    groups: {
      etcd: "get etcd's own programs",
      token: "make or change the secret that a cluster's nodes share",
      node: "make this machine a node of a cluster, and look after it",
      client: "give each client its own keys, and cut one off",
      cert: "issue, renew and list certificates, and change the CA",
    },
    commands: {
      "etcd install": () => import("./commands/node/install-etcd.ts"),
      "token new": () => import("./commands/node/token.ts"),
      "token rotate": () => import("./commands/node/rotate-token.ts"),
      "node up": () => import("./commands/node/up.ts"),
      "node run": () => import("./commands/node/run.ts"),
      "node take-over": () => import("./commands/node/take-over.ts"),
      "node hand-back": () => import("./commands/node/hand-back.ts"),
      "node list": () => import("./commands/node/list.ts"),
      "node settings": () => import("./commands/node/show-settings.ts"),
      "node status": () => import("./commands/node/status.ts"),
      "node restart": () => import("./commands/node/restart.ts"),
      "node reload": () => import("./commands/node/reload.ts"),
      "node leave": () => import("./commands/node/leave.ts"),
      "node reset": () => import("./commands/node/reset.ts"),
      "client add": () => import("./commands/client/add.ts"),
      "client list": () => import("./commands/client/list.ts"),
      "client enforce": () => import("./commands/client/enforce.ts"),
      "client remove": () => import("./commands/client/remove.ts"),
      "cert issue": () => import("./commands/cert/issue.ts"),
      "cert renew": () => import("./commands/cert/renew.ts"),
      "cert list": () => import("./commands/cert/list.ts"),
      "cert rotate-ca": () => import("./commands/cert/rotate-ca.ts"),
    },
  },
  {
    title: "The local address",
    commands: {
      "proxy": () => import("./commands/proxy/proxy.ts"),
      "adopt": () => import("./commands/proxy/adopt.ts"),
    },
  },
  {
    title: "Looking",
    groups: { member: "list, add, promote, update, remove and replace members" },
    commands: {
      "health": () => import("./commands/inspect/health.ts"),
      "status": () => import("./commands/inspect/status.ts"),
      "wait": () => import("./commands/inspect/wait.ts"),
      "endpoints": () => import("./commands/inspect/endpoints.ts"),
      "doctor": () => import("./commands/inspect/doctor.ts"),
      "metrics": () => import("./commands/inspect/metrics.ts"),
      "top": () => import("./commands/usage/top.ts"),
      "du": () => import("./commands/usage/du.ts"),
      "member list": () => import("./commands/member/list.ts"),
      "member id": () => import("./commands/member/id.ts"),
    },
  },
  {
    title: "Changing members",
    commands: {
      "member add": () => import("./commands/member/add.ts"),
      "member promote": () => import("./commands/member/promote.ts"),
      "member join": () => import("./commands/member/join.ts"),
      "member update": () => import("./commands/member/update.ts"),
      "member remove": () => import("./commands/member/remove.ts"),
      "member replace": () => import("./commands/member/replace.ts"),
    },
  },
  {
    title: "Maintenance",
    groups: { maintenance: "the right to stop one member: begin, end, run, list" },
    commands: {
      "maintenance begin": () => import("./commands/maintenance/begin.ts"),
      "maintenance end": () => import("./commands/maintenance/end.ts"),
      "maintenance run": () => import("./commands/maintenance/run.ts"),
      "maintenance list": () => import("./commands/maintenance/list.ts"),
      "leader": () => import("./commands/maintenance/leader.ts"),
      "defrag": () => import("./commands/maintenance/defrag.ts"),
    },
  },
  {
    title: "Compaction and recovery",
    groups: { recover: "cure a full cluster, or plan for lost quorum" },
    commands: {
      "compact": () => import("./commands/maintenance/compact.ts"),
      "recover nospace": () => import("./commands/recover/nospace.ts"),
      "recover plan": () => import("./commands/recover/plan.ts"),
      "recover commit-log": () => import("./commands/recover/commit-log.ts"),
    },
  },
  {
    title: "Backups",
    groups: { snapshot: "save, list, prune, verify, drill, build and restore snapshots" },
    commands: {
      "snapshot save": () => import("./commands/snapshot/save.ts"),
      "snapshot list": () => import("./commands/snapshot/list.ts"),
      "snapshot prune": () => import("./commands/snapshot/prune.ts"),
      "snapshot reconcile": () => import("./commands/snapshot/reconcile.ts"),
      "snapshot verify": () => import("./commands/snapshot/verify.ts"),
      "snapshot drill": () => import("./commands/snapshot/drill.ts"),
      "snapshot build": () => import("./commands/snapshot/build.ts"),
      "snapshot restore": () => import("./commands/snapshot/restore.ts"),
    },
  },
  {
    title: "k3s and RKE2",
    groups: { bootstrap: "save, restore and check the encrypted bootstrap data" },
    commands: {
      "bootstrap save": () => import("./commands/bootstrap/save.ts"),
      "bootstrap restore": () => import("./commands/bootstrap/restore.ts"),
      "bootstrap check": () => import("./commands/bootstrap/check.ts"),
    },
  },
  {
    title: "Keys and values",
    groups: { kv: "read and write keys as kube-apiserver stores them" },
    commands: {
      "kv get": () => import("./commands/kv/get.ts"),
      "kv list": () => import("./commands/kv/list.ts"),
      "kv history": () => import("./commands/kv/history.ts"),
      "kv put": () => import("./commands/kv/put.ts"),
      "kv delete": () => import("./commands/kv/delete.ts"),
      "kv restore": () => import("./commands/kv/restore.ts"),
    },
  },
  {
    title: "Shells",
    commands: {
      "completions": () => import("./commands/completions/completions.ts"),
    },
  },
];

export interface LoadedCommand {
  /** Its words: "member add". */
  name: string;
  section: Section;
  command: Command;
}

export function commandNames(): string[] {
  return SECTIONS.flatMap((section) => Object.keys(section.commands));
}

export function groupSummary(word: string): string {
  return SECTIONS.find((section) => section.groups?.[word])?.groups?.[word] ?? "";
}

/** Loads the named commands; by default, all. */
export function loadCommands(names: string[] = commandNames()): Promise<LoadedCommand[]> {
  return Promise.all(
    SECTIONS.flatMap((section) =>
      Object.entries(section.commands).filter(([name]) => names.includes(name))
        .map(async ([name, load]) => ({ name, section, command: (await load()).default }))
    ),
  );
}
