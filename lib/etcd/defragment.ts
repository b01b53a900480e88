import type { CallOptions, EtcdClient } from "./client.ts";

/**
 * Rewrites the database of the member that `client` reaches, so that must not be a proxy. The member serves nothing
 * meanwhile, and goes on to the end even if the call is given up. There is no time limit by default.
 */
export async function defragment(client: EtcdClient, options: CallOptions): Promise<void> {
  await client.rpc({ timeoutMs: 0, ...options }).maintenance.defragment();
}
