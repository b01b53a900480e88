import { Buffer } from "node:buffer";
import type { IWatchResponse } from "etcd3/lib/rpc.js";
import { type CallOptions, type EtcdClient, SHORT_CALL_MS } from "./client.ts";
import { type Header, toHeader } from "./header.ts";
import { HEALTH_KEY } from "./status.ts";

/** Who answers at this address. It needs neither quorum nor credentials: even a refused watch gets a header. */
export async function askIdentity(client: EtcdClient, options: CallOptions): Promise<Header | undefined> {
  const request = { create_request: { key: Buffer.from(HEALTH_KEY) } };
  const call = { timeoutMs: SHORT_CALL_MS, lazyLogin: true, ...options };
  for await (const reply of client.stream<IWatchResponse>("Watch", "Watch", request, call)) {
    return toHeader(reply.header);
  }
}
