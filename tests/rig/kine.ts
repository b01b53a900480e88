// Real kine.
import { tool } from "../../scripts/tools/tool.ts";
import { freePort } from "./addresses.ts";
import { EtcdClient } from "./client.ts";
import { type Child, spawn } from "./process.ts";
import { tempFolder } from "./temp.ts";

export interface KineOptions {
  /** Listens on this Unix socket, in place of TCP. */
  socket?: string;
  /** Default: SQLite, in a folder of its own. */
  datastore?: string;
}

export class Kine implements AsyncDisposable {
  /** `http://127.0.0.1:PORT` or `unix://PATH`. */
  readonly url: string;
  /** The current run. */
  child!: Child;
  /** Goes straight to kine. */
  client!: EtcdClient;
  readonly #folder = tempFolder();

  constructor(readonly options: KineOptions) {
    this.url = options.socket ? `unix://${options.socket}` : `http://127.0.0.1:${freePort()}`;
  }

  get quorateFlags(): string[] {
    return ["--endpoints", this.url];
  }

  /** After a `stop`, it comes back on the same address with the same data. */
  async start(): Promise<void> {
    const { datastore } = this.options;
    const flags = [`--listen-address=${this.url.replace("http://", "")}`, "--metrics-bind-address=0"];
    this.child = spawn(await tool("kine"), [...flags, ...datastore ? [`--endpoint=${datastore}`] : []], {
      cwd: this.#folder.path,
    });
    await this.child.waitForLog("Kine available");
    this.client = new EtcdClient(this.url);
    await this.client.get("/registry/health");
  }

  async stop(): Promise<void> {
    this.client?.close();
    await this.child?.kill();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.stop();
    this.#folder.remove();
  }
}

export async function startKine(options: KineOptions = {}): Promise<Kine> {
  await using starting = new AsyncDisposableStack();
  const kine = starting.use(new Kine(options));
  await kine.start();
  starting.move();
  return kine;
}
