// Which lines of etcd's old unit the node's service can have too.
import { OPEN_FILES } from "./unit.ts";

/** What gives etcd its share of the machine, and its way to its files. */
const CARRIED =
  /^(Nice|(IO|CPU)Scheduling\w+|CPUAffinity|AllowedCPUs|(CPU|IO)Weight|Memory(Min|Low)|Group|SupplementaryGroups)$/;
/** The node restarts etcd without systemd, and shares its service's memory, CPU and network with it. */
const LEFT_BEHIND =
  /^(Exec(Condition|StartPre|StartPost|Stop|StopPost)|Memory(Max|High|Limit)|CPUQuota|IPAddress(Allow|Deny)|RestrictNetworkInterfaces)$/;

export interface UnitLines {
  carried: string[];
  /** Only their names. */
  leftBehind: string[];
}

/** `text` is the unit, followed by its drop-ins. */
export function sortUnitLines(text: string): UnitLines {
  const settings = [...text.matchAll(/^[ \t]*(\w+)[ \t]*=(.*)$/gm)].map(([, name, value]) => [name, value.trim()]);
  // An empty value takes the earlier ones back.
  const last = new Map(settings.map(([name, value]) => [name, value]));
  const carried = settings.filter(([name]) => CARRIED.test(name));
  const files = last.get("LimitNOFILE")?.split(":").at(-1);
  if (files === "infinity" || Number(files) > OPEN_FILES) carried.push(["LimitNOFILE", files!]);
  return {
    carried: carried.map((setting) => setting.join("=")),
    leftBehind: [...last].filter(([name, value]) => LEFT_BEHIND.test(name) && !["", "infinity"].includes(value))
      .map(([name]) => name),
  };
}
