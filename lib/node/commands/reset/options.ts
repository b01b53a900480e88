import type { RestoreOptions } from "../../../backup/restore/restore.ts";
import type { Store } from "../../../backup/store/store.ts";
import type { VerifyOptions } from "../../../backup/verify.ts";

export interface ResetOptions extends VerifyOptions {
  lost: string[];
  /** Default: the node's own data. */
  backup?: { store: Store; name: string } & Pick<RestoreOptions, "highestBackup">;
  etcdutl?: string;
  tempDir: string;
  env: Record<string, string>;
  dryRun: boolean;
}
