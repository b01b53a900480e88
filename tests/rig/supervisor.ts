// A stand-in for the HTTPS port of a k3s or RKE2 server: /ping, /cacerts and /db/info.
import { createHash } from "node:crypto";
import { freePort } from "./addresses.ts";
import { type Authority, createAuthority, type TlsFiles } from "./pki.ts";
import { tempFolder } from "./temp.ts";

export interface SupervisedMember {
  /** Hexadecimal. */
  id: string;
  name: string;
  peerUrl: string;
  clientUrl: string;
  learner?: boolean;
}

export interface SupervisorOptions {
  /** Default: 127.0.0.1. */
  host?: string;
  port?: number;
  /** Give one authority to the supervisors of one cluster. */
  authority?: Authority;
  members?: SupervisedMember[];
  password?: string;
}

export class Supervisor implements AsyncDisposable {
  readonly #folder = tempFolder();
  readonly host: string;
  readonly port: number;
  readonly url: string;
  readonly password: string;
  members: SupervisedMember[];
  authority!: Authority;
  /** What /cacerts serves. */
  cacerts = "";
  readonly requests: { path: string; authorization: string | null }[] = [];
  /** Makes a path answer with this status, or never. */
  readonly faults = new Map<string, number | "hang">();
  #serving!: TlsFiles;
  #running?: { server: Deno.HttpServer; stop: AbortController };

  constructor(readonly options: SupervisorOptions) {
    this.host = options.host ?? "127.0.0.1";
    this.port = options.port ?? freePort(this.host);
    this.url = `https://${this.host}:${this.port}`;
    this.password = options.password ?? crypto.randomUUID();
    this.members = options.members ?? [];
  }

  /** The long form of the server token. */
  get token(): string {
    return `K10${createHash("sha256").update(this.cacerts).digest("hex")}::server:${this.password}`;
  }

  /** `--server` and `--token-file`. */
  flags(token = this.token): string[] {
    return ["--server", this.url, "--token-file", this.#folder.write(crypto.randomUUID(), `${token}\n`)];
  }

  async start(): Promise<void> {
    this.authority ??= this.options.authority ?? await createAuthority(this.#folder.path, "server-ca");
    this.cacerts ||= Deno.readTextFileSync(this.authority.cert);
    this.#serving ??= await this.authority.issue(`supervisor-${this.host}`, { hosts: [this.host], usage: "server" });
    const stop = new AbortController();
    const server = Deno.serve({
      hostname: this.host,
      port: this.port,
      cert: Deno.readTextFileSync(this.#serving.cert),
      key: Deno.readTextFileSync(this.#serving.key),
      signal: stop.signal,
      onListen: () => {},
    }, (request) => this.#answer(request, stop.signal));
    this.#running = { server, stop };
  }

  async #answer(request: Request, stopped: AbortSignal): Promise<Response> {
    const path = new URL(request.url).pathname;
    const authorization = request.headers.get("authorization");
    this.requests.push({ path, authorization });
    const fault = this.faults.get(path);
    if (fault === "hang") await new Promise((resolve) => stopped.addEventListener("abort", resolve));
    else if (fault !== undefined) return failure(fault, "injected fault");
    if (path === "/ping") return new Response("pong");
    if (path === "/cacerts") return new Response(this.cacerts);
    if (path !== "/db/info") return failure(404, "not found");
    if (authorization?.startsWith("Bearer ") || authorization === `Basic ${btoa(`node:${this.password}`)}`) {
      return failure(403, "forbidden");
    }
    if (authorization !== `Basic ${btoa(`server:${this.password}`)}`) return failure(401, "not authorized");
    // The ID is a bare 64-bit number, which JSON.stringify cannot write.
    const members = this.members.map(({ id, name, peerUrl, clientUrl, learner }) =>
      JSON.stringify({ name, peerURLs: [peerUrl], clientURLs: [clientUrl], isLearner: learner || undefined })
        .replace("{", `{"ID":${BigInt(`0x${id}`)},`)
    );
    return new Response(`{"members":[${members.join(",")}]}\n`);
  }

  async stop(): Promise<void> {
    this.#running?.stop.abort();
    await this.#running?.server.finished;
    this.#running = undefined;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.stop();
    this.#folder.remove();
  }
}

function failure(code: number, message: string): Response {
  return Response.json({ kind: "Status", apiVersion: "v1", status: "Failure", message, code }, { status: code });
}

export async function startSupervisor(options: SupervisorOptions = {}): Promise<Supervisor> {
  const supervisor = new Supervisor(options);
  await supervisor.start();
  return supervisor;
}
