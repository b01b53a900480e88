import type { Command, Section } from "./command.ts";
import { backupSection } from "./sections/backup.ts";
import { bootstrapSection } from "./sections/bootstrap.ts";
import { inspectSection } from "./sections/inspect.ts";
import { maintenanceSection } from "./sections/maintenance.ts";
import { membersSection } from "./sections/members.ts";
import { proxySection } from "./sections/proxy.ts";
import { recoverySection } from "./sections/recovery.ts";
import { shellSection } from "./sections/shell.ts";
import { storageSection } from "./sections/storage.ts";

export const SECTIONS: Section[] = [
  proxySection,
  inspectSection,
  membersSection,
  maintenanceSection,
  recoverySection,
  backupSection,
  bootstrapSection,
  storageSection,
  shellSection,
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
        .map(async ([name, load]) => ({ name, section, command: (await load()).command }))
    ),
  );
}
