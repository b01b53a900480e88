import type { RestoreOptions } from "../../../backup/restore/restore.ts";
import type { Store } from "../../../backup/store/store.ts";
import type { VerifyOptions } from "../../../backup/verify.ts";
import type { NextCa } from "../../rules/rotation.ts";

export interface ResetOptions extends VerifyOptions, NextCa {
  lost: string[];
  /** Default: the node's own data. `location` is where it came from. */
  backup?: { store: Store; name: string; location: Store } & Pick<RestoreOptions, "highestBackup">;
  /** Only to open the backup's CA, which is then replaced by `signer` or by a new one. */
  oldToken?: string;
  allowAuthOff: boolean;
  etcdutl?: string;
  /** The node's own. */
  etcd?: string;
  tempDir: string;
  env: Record<string, string>;
  dryRun: boolean;
}
