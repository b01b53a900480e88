import { Buffer } from "node:buffer";
import { createHash } from "node:crypto";
import { AwsV4Signer } from "aws4fetch";
import { type ErrorKind, messageOf, QuorateError } from "../../core/errors.ts";
import { formatDuration } from "../../core/units.ts";
import { trustedRoots } from "../../net/tls-files.ts";
import { garbageCounter } from "../../sys/garbage.ts";
import type { Logger } from "../../sys/log.ts";
import { retry } from "../../sys/retry.ts";
import { scope } from "../../sys/time.ts";
import type { S3Settings } from "./s3-settings.ts";
import { xmlText } from "./s3-xml.ts";

// With the usual back-off, about seven seconds of trying.
const MAX_ATTEMPTS = 10;
// A server that stays silent has had its time already.
const MAX_SILENT_ATTEMPTS = 3;
const PATIENCE_MS = 30_000;
const SLOWEST_BYTES_PER_MS = 32;
const MAX_REPLY_BYTES = 16_000_000;

export interface S3Request {
  method: "GET" | "HEAD" | "PUT" | "POST" | "DELETE";
  /** Absent for the bucket itself. */
  key?: string;
  query?: Record<string, string>;
  headers?: Record<string, string>;
  body?: Uint8Array;
  /** A successful reply's body must fill this exactly. */
  into?: Buffer;
  /** Default: 30 s, and more for a large body. */
  patienceMs?: number;
}

export interface S3Reply {
  headers: Headers;
  body: Buffer;
}

export class S3Error extends QuorateError {
  /** `status` is 0 when there was no reply. */
  constructor(kind: ErrorKind, message: string, readonly status: number = 0, readonly code: string = "") {
    super(kind, message);
  }
}

/** Signed requests to one bucket, each tried again while its failure can pass. */
export class S3Client implements Disposable {
  readonly #http: Deno.HttpClient;
  readonly #countGarbage = garbageCounter();
  readonly #signingKeys = new Map<string, ArrayBuffer>();

  constructor(readonly settings: S3Settings, readonly log: Logger) {
    const { ca, proxy } = settings;
    this.#http = Deno.createHttpClient({ caCerts: trustedRoots(ca), proxy: proxy ? { url: proxy } : undefined });
  }

  send(request: S3Request, signal: AbortSignal): Promise<S3Reply> {
    let attempts = 0;
    return retry(() => this.#attempt(request, signal), {
      signal,
      when: (error) =>
        error instanceof S3Error && error.kind === "unavailable" &&
        ++attempts < (error.code === "Silent" ? MAX_SILENT_ATTEMPTS : MAX_ATTEMPTS),
      onRetry: (error) => this.log.debug(`${messageOf(error)}; trying again`),
    });
  }

  async #attempt(request: S3Request, outer: AbortSignal): Promise<S3Reply> {
    const { method, key = "", query = {}, body, into } = request;
    const { bucketUrl, endpoint, region, credentials } = this.settings;
    const search = Object.entries(query).map(([name, value]) => `${name}=${encode(value)}`).join("&");
    const { url, headers } = await new AwsV4Signer({
      ...credentials,
      service: "s3",
      region,
      cache: this.#signingKeys,
      method,
      url: `${bucketUrl}/${key.split("/").map(encode).join("/")}${search && `?${search}`}`,
      headers: {
        ...request.headers,
        // The server checks both, and a bucket with object lock insists on the MD5.
        "x-amz-content-sha256": createHash("sha256").update(body ?? "").digest("hex"),
        ...(body && { "content-md5": createHash("md5").update(body).digest("base64") }),
      },
    }).sign();
    headers.set("accept-encoding", "identity");
    const patienceMs = request.patienceMs ?? PATIENCE_MS + ((body ?? into)?.length ?? 0) / SLOWEST_BYTES_PER_MS;
    const late = `S3 at ${endpoint} gave no answer within ${formatDuration(patienceMs)}`;
    using wait = scope(outer, patienceMs, () => new S3Error("unavailable", late, 0, "Silent"));
    let response: Response;
    let received: Buffer;
    try {
      const options = { method, headers, redirect: "manual", client: this.#http, signal: wait.signal } as const;
      response = await fetch(url, { ...options, body: body as Uint8Array<ArrayBuffer> | undefined });
      received = await readBody(response, response.ok ? into : undefined);
    } catch (error) {
      wait.signal.throwIfAborted();
      throw error instanceof QuorateError ? error : connectionError(endpoint, error);
    }
    this.#countGarbage((body?.length ?? 0) + received.length);
    // S3 may report that an upload could not be completed after it has sent "200 OK".
    if (!response.ok || (method === "POST" && received.includes("<Error>"))) {
      throw replyError(this.settings, request, response, received.toString());
    }
    return { headers: response.headers, body: received };
  }

  [Symbol.dispose](): void {
    this.#http.close();
  }
}

function encode(text: string): string {
  return encodeURIComponent(text).replace(/[!'()*]/g, (c) => `%${c.charCodeAt(0).toString(16).toUpperCase()}`);
}

async function readBody(response: Response, into: Buffer | undefined): Promise<Buffer> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of response.body ?? []) {
    if (size + chunk.length > (into?.length ?? MAX_REPLY_BYTES)) {
      throw new QuorateError("failed", "S3's reply is longer than what was asked for; check --s3-endpoint");
    }
    if (into) into.set(chunk, size);
    else chunks.push(chunk);
    size += chunk.length;
  }
  if (into && size < into.length) throw new Error("the reply was cut short");
  return into ?? Buffer.concat(chunks);
}

function connectionError(endpoint: string, error: unknown): S3Error {
  const cause = error instanceof Error && error.cause ? error.cause : error;
  const reason = messageOf(cause).replace(/^error sending request.*?\): /s, "").replace(/ \(os error \d+\)/, "");
  return /certificate/i.test(reason)
    ? new S3Error("denied", `S3 at ${endpoint} is not trusted (${reason}); give its CA with --s3-cacert`)
    : new S3Error("unavailable", `cannot reach S3 at ${endpoint}: ${reason}`);
}

function replyError(settings: S3Settings, request: S3Request, { status, headers }: Response, xml: string): S3Error {
  const code = xmlText(xml, "Code") ?? "";
  const { sessionToken } = settings.credentials;
  const message = xmlText(xml, "Message")?.replaceAll(sessionToken ?? "\0", "…").slice(0, 200).replace(/\.$/, "");
  const region = headers.get("x-amz-bucket-region") ?? xmlText(xml, "Region");
  const said = [`HTTP ${status}`, code, message].filter(Boolean).join(", ");
  const place = `s3://${settings.bucket}/${request.key ?? ""}`;
  const failed = `${request.method} ${place} failed at ${settings.endpoint} (${said})`;
  const failure = (kind: ErrorKind, remedy?: string): S3Error =>
    new S3Error(kind, remedy ? `${failed}; ${remedy}` : failed, status, code);
  if (status < 500 && region && region !== settings.region) return failure("usage", `give --s3-region ${region}`);
  if (code === "RequestTimeTooSkewed") return failure("denied", "set this node's clock");
  if (status === 401 || status === 403 || /Token/.test(code)) {
    return failure("denied", "check the S3 credentials and the bucket's policy");
  }
  if (status === 404) return failure("not-found", code === "NoSuchBucket" ? "create the bucket first" : undefined);
  const passing = (status >= 500 && status !== 501) || [200, 408, 429].includes(status) ||
    /^(RequestTimeout|BadDigest|IncompleteBody|ConditionalRequestConflict|OperationAborted)$/.test(code);
  return failure(passing ? "unavailable" : "failed");
}
