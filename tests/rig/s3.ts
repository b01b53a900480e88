// A real S3 server, SeaweedFS, on a loopback address of its own.
import { existsSync, rmSync } from "node:fs";
import { AwsClient } from "aws4fetch";
import { tool } from "../../scripts/tools/tool.ts";
import { claimSubnet, freePort } from "./addresses.ts";
import { createAuthority } from "./pki.ts";
import { spawn } from "./process.ts";
import { tempFolder } from "./temp.ts";

export const S3_KEYS = { accessKeyId: "quorate-test", secretAccessKey: "test/secret+key" };

export interface S3Server extends AsyncDisposable {
  url: string;
  httpsUrl: string;
  ca: string;
  /** The endpoint and the keys, as `AWS_*` variables. */
  env: Record<string, string>;
  /** A signed request that has to succeed; gives the body. `path` starts with the bucket. */
  request(method: string, path: string, body?: string | Uint8Array<ArrayBuffer>): Promise<string>;
}

/**
 * SeaweedFS's parts reach each other through sockets in /tmp that are named after their gRPC ports. Neither an address
 * nor a network namespace keeps two servers apart there, so each needs ports of its own.
 */
function privateGrpcPorts(host: string, cleanUp: AsyncDisposableStack): string[] {
  const taken = new Set<number>();
  return ["master", "volume", "filer", "s3"].map((part) => {
    while (true) {
      const port = freePort(host);
      const socket = `/tmp/seaweedfs-${part}-grpc-${port}.sock`;
      if (taken.has(port) || existsSync(socket)) continue;
      taken.add(port);
      cleanUp.defer(() => rmSync(socket, { force: true }));
      return `-${part}.port.grpc=${port}`;
    }
  });
}

/** It has one empty bucket, `backups`. By default, it takes an address on loopback. */
export async function startS3(address?: string): Promise<S3Server> {
  await using starting = new AsyncDisposableStack();
  const folder = starting.use(tempFolder());
  const host = address ?? `${starting.use(claimSubnet()).prefix}.1`;
  const tls = await (await createAuthority(folder.file("pki"))).issue("s3", { hosts: [host] });
  const credentials = [{ accessKey: S3_KEYS.accessKeyId, secretKey: S3_KEYS.secretAccessKey }];
  const identities = [{ name: "test", credentials, actions: ["Admin", "Read", "Write", "List"] }];
  const child = starting.use(spawn(await tool("weed"), [
    `-logdir=${folder.path}`,
    "server",
    `-dir=${folder.path}`,
    `-ip=${host}`,
    ...privateGrpcPorts(host, starting),
    "-master.peers=none",
    "-master.telemetry=false",
    "-master.volumeSizeLimitMB=1024",
    "-volume.max=100",
    `-filer.localSocket=${folder.file("filer.sock")}`,
    "-s3",
    `-s3.config=${folder.write("s3.json", JSON.stringify({ identities }))}`,
    `-s3.localSocket=${folder.file("s3.sock")}`,
    "-s3.port.iceberg=0",
    "-s3.port.https=8443",
    `-s3.cert.file=${tls.cert}`,
    `-s3.key.file=${tls.key}`,
  ], { cwd: folder.path, env: { TMPDIR: folder.path } }));

  const url = `http://${host}:8333`;
  const signer = new AwsClient({ ...S3_KEYS, service: "s3", region: "us-east-1", retries: 0 });
  const request: S3Server["request"] = async (method, path, body) => {
    const response = await signer.fetch(`${url}/${path}`, { method, body });
    const text = await response.text();
    if (!response.ok) throw new Error(`${method} ${path}: HTTP ${response.status} ${text}`);
    return text;
  };
  await child.waitFor("S3 to take an object", async () => {
    await request("PUT", "backups").catch(() => {});
    await request("PUT", "backups/ready", "x".repeat(4096));
    await request("DELETE", "backups/ready");
    return true;
  }, { timeoutMs: 90_000, intervalMs: 100 });

  const started = starting.move();
  return {
    url,
    httpsUrl: `https://${host}:8443`,
    ca: tls.ca,
    env: {
      AWS_ENDPOINT_URL: url,
      AWS_ACCESS_KEY_ID: S3_KEYS.accessKeyId,
      AWS_SECRET_ACCESS_KEY: S3_KEYS.secretAccessKey,
    },
    request,
    [Symbol.asyncDispose]: () => started.disposeAsync(),
  };
}
