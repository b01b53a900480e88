import type { RestoreOptions } from "../../../backup/restore/restore.ts";
import type { Store } from "../../../backup/store/store.ts";
import type { VerifyOptions } from "../../../backup/verify.ts";
import type { Signer } from "../../../net/x509.ts";

export interface ResetOptions extends VerifyOptions {
  lost: string[];
  /** Default: the node's own data. */
  backup?: { store: Store; name: string } & Pick<RestoreOptions, "highestBackup">;
  /** Only to open the backup's CA, which is then replaced by `signer` or by a new one. */
  oldToken?: string;
  signer?: Signer;
  etcdutl?: string;
  /** The node's own. */
  etcd?: string;
  tempDir: string;
  env: Record<string, string>;
  dryRun: boolean;
}
