import type { Location } from "../../backup/store/location.ts";
import type { S3Flags } from "../../backup/store/s3-settings.ts";
import type { ProxySettings } from "../../proxy/proxy.ts";
import type { Schedule } from "../../workflows/schedule.ts";
import type { GivenFiles } from "../rules/given-files.ts";
import type { NodeAddresses } from "./addresses.ts";

export interface NodeSettings extends NodeAddresses {
  /** The words that it was read from, as they are saved. */
  saved: string[];
  role: "etcd" | "proxy" | "kine";
  name: string;
  /** Its address is a name, which decides where it listens. */
  followsName: boolean;
  /** More names for its certificate. */
  sans: string[];
  /** Absent where the nodes sign their own certificates. */
  given?: GivenFiles;
  /** Absent where they are in the node's folder. */
  dataDir?: string;
  walDir?: string;
  /** Who runs the service, if not its own user. */
  etcdUser?: string;
  supervisorPort: number;
  /** etcd or kine, by its absolute path. */
  program: string;
  etcdArgs: string[];
  certLifetimeMs: number;
  clearLearnersAfterMs: number;
  compactEveryMs: number;
  defrag: { everyMs: number; wastedBytes: number };
  snapshots: {
    location: Location;
    schedule: Schedule;
    keep: number;
    follow: boolean;
    encryptTo: string[];
    s3Flags: S3Flags;
  };
  proxy: Omit<ProxySettings, "supervisorTls"> & { stopTimeoutMs: number };
}

/** Only the command line knows what the saved flags mean. */
export type ParseSettings = (flags: string[]) => Promise<NodeSettings>;
