// A real kube-apiserver on a loopback address.
import assert from "node:assert/strict";
import { generateKeyPairSync } from "node:crypto";
import { reasonOf } from "../../scripts/tools/store.ts";
import { tool } from "../../scripts/tools/tool.ts";
import { claimSubnet } from "./addresses.ts";
import { createAuthority, type TlsFiles } from "./pki.ts";
import { type Child, type Result, run, type RunOptions, spawn } from "./process.ts";
import { tempFolder } from "./temp.ts";
import { until } from "./wait.ts";
import { Writer, type WriterOptions } from "./writers.ts";

export const CONFIG_MAPS = "/api/v1/namespaces/default/configmaps";

export interface ApiserverOptions {
  etcdUrl: string | string[];
  /** The client certificate for etcd. */
  tls?: TlsFiles;
  flags?: string[];
  /** An EncryptionConfiguration, as YAML or an object. */
  encryptionConfig?: string | object;
  gid?: number;
}

// deno-lint-ignore no-explicit-any
type Json = any;

export interface ApiWatch extends Disposable {
  events: { type: string; object: Json }[];
  /** Set once the stream has ended, for any reason but disposal. */
  closed?: { at: number; reason: string };
}

export class Apiserver implements AsyncDisposable {
  readonly #subnet = claimSubnet();
  readonly #folder = tempFolder();
  readonly host: string = `${this.#subnet.prefix}.1`;
  readonly url: string = `https://${this.host}:6443`;
  /** The token and the client certificate both belong to system:masters. */
  readonly token: string = crypto.randomUUID();
  client!: TlsFiles;
  /** The current run. */
  child!: Child;
  #options: ApiserverOptions;
  #credentialFlags?: string[];
  #http?: Deno.HttpClient;

  constructor(options: ApiserverOptions) {
    this.#options = options;
  }

  async #createCredentials(): Promise<string[]> {
    const authority = await createAuthority(this.#folder.file("pki"));
    const serving = await authority.issue("apiserver", { hosts: [this.host, "localhost"], usage: "server" });
    this.client = await authority.issue("admin", { organization: "system:masters", usage: "client" });
    const { privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
    const signingKey = this.#folder.write("sa.key", privateKey.export({ type: "sec1", format: "pem" }));
    return [
      `--tls-cert-file=${serving.cert}`,
      `--tls-private-key-file=${serving.key}`,
      `--client-ca-file=${authority.cert}`,
      `--token-auth-file=${this.#folder.write("tokens.csv", `${this.token},admin,admin,system:masters\n`)}`,
      `--service-account-key-file=${signingKey}`,
      `--service-account-signing-key-file=${signingKey}`,
    ];
  }

  /** Starts with the same address and credentials, and waits for /readyz. */
  async start(changes: Partial<ApiserverOptions> = {}): Promise<void> {
    const { etcdUrl, tls, flags = [], encryptionConfig, gid } = this.#options = { ...this.#options, ...changes };
    this.#credentialFlags ??= await this.#createCredentials();
    this.#http?.close();
    this.#http = Deno.createHttpClient({ caCerts: [Deno.readTextFileSync(this.client.ca)] });
    const encryption = typeof encryptionConfig === "object" ? JSON.stringify(encryptionConfig) : encryptionConfig;
    this.child = spawn(await tool("kube-apiserver"), [
      `--etcd-servers=${[etcdUrl].flat().join(",")}`,
      ...(tls ? [`--etcd-cafile=${tls.ca}`, `--etcd-certfile=${tls.cert}`, `--etcd-keyfile=${tls.key}`] : []),
      `--bind-address=${this.host}`,
      // A loopback address may be advertised only while nothing publishes it as an endpoint.
      `--advertise-address=${this.host}`,
      "--endpoint-reconciler-type=none",
      "--service-account-issuer=https://kubernetes.default.svc",
      "--service-cluster-ip-range=10.96.0.0/16",
      "--authorization-mode=RBAC",
      // No controller is running to create the service accounts that this plugin would ask of pods.
      "--disable-admission-plugins=ServiceAccount",
      ...this.#credentialFlags,
      ...(encryption ? [`--encryption-provider-config=${this.#folder.write("encryption.yaml", encryption)}`] : []),
      ...flags,
    ], { gid });
    for (const path of ["/readyz", "/api/v1/namespaces/default"]) {
      const answers = async (): Promise<boolean> => (await this.request("GET", path)).status === 200;
      await this.child.waitFor(`kube-apiserver's ${path}`, answers, { timeoutMs: 90_000, intervalMs: 200 });
    }
  }

  /** Kills the process: a graceful stop waits up to a minute for watches. */
  async stop(): Promise<void> {
    await this.child?.kill();
  }

  async restart(changes?: Partial<ApiserverOptions>): Promise<void> {
    await this.stop();
    await this.start(changes);
  }

  log(): string {
    return this.child.log();
  }

  #fetch(method: string, path: string, signal: AbortSignal, body?: object): Promise<Response> {
    const headers = {
      authorization: `Bearer ${this.token}`,
      "content-type": method === "PATCH" ? "application/merge-patch+json" : "application/json",
    };
    return fetch(this.url + path, { method, headers, signal, client: this.#http, body: body && JSON.stringify(body) });
  }

  /** The reply's body is parsed if it is JSON. PATCH sends a merge patch. */
  async request(
    method: string,
    path: string,
    body?: object,
    timeoutMs = 10_000,
  ): Promise<{ status: number; body: Json }> {
    const response = await this.#fetch(method, path, AbortSignal.timeout(timeoutMs), body);
    const isJson = response.headers.get("content-type")?.includes("json");
    return { status: response.status, body: isJson ? await response.json() : await response.text() };
  }

  /** Watches a collection, such as /api/v1/namespaces/default/configmaps. It is never resumed. */
  async watch(path: string): Promise<ApiWatch> {
    const disposal = new AbortController();
    const response = await this.#fetch("GET", `${path}${path.includes("?") ? "&" : "?"}watch=true`, disposal.signal);
    if (!response.ok) throw new Error(`Cannot watch ${path}: ${response.status} ${await response.text()}`);
    const watch: ApiWatch = { events: [], [Symbol.dispose]: () => disposal.abort() };
    const read = async (): Promise<string> => {
      let partial = "";
      for await (const text of response.body!.pipeThrough(new TextDecoderStream())) {
        const lines = (partial + text).split("\n");
        partial = lines.pop()!;
        for (const line of lines) watch.events.push(JSON.parse(line));
      }
      return "ended by the server";
    };
    read().catch(reasonOf).then((reason) => {
      if (!disposal.signal.aborted) watch.closed = { at: Date.now(), reason };
    });
    return watch;
  }

  /** Writes a kubeconfig with embedded credentials, as kubeadm does, and returns its path. */
  writeKubeconfig(auth: "certificate" | "token" = "certificate", path = this.#folder.file(`${auth}.conf`)): string {
    const embed = (file: string): string => btoa(Deno.readTextFileSync(file));
    const user = auth === "token"
      ? [`token: ${this.token}`]
      : [`client-certificate-data: ${embed(this.client.cert)}`, `client-key-data: ${embed(this.client.key)}`];
    const yaml = `apiVersion: v1
kind: Config
current-context: test
clusters:
- name: test
  cluster:
    server: ${this.url}
    certificate-authority-data: ${embed(this.client.ca)}
contexts:
- name: test
  context:
    cluster: test
    user: admin
users:
- name: admin
  user:
    ${user.join("\n    ")}
`;
    Deno.writeTextFileSync(path, yaml, { mode: 0o600 });
    return path;
  }

  async kubectl(args: string[], options?: RunOptions): Promise<Result> {
    const flags = [`--kubeconfig=${this.writeKubeconfig()}`, `--cache-dir=${this.#folder.file("cache")}`];
    return await run(await tool("kubectl"), [...flags, ...args], options);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.stop();
    this.#http?.close();
    this.#subnet[Symbol.dispose]();
    this.#folder.remove();
  }
}

export async function startApiserver(options: ApiserverOptions): Promise<Apiserver> {
  const apiserver = new Apiserver(options);
  try {
    await apiserver.start();
    return apiserver;
  } catch (error) {
    await apiserver[Symbol.asyncDispose]();
    throw error;
  }
}

/** Creates a ConfigMap for each key, and never tries one again. Any status but 201 is a failure. */
export function startConfigMapWriter(api: Apiserver, options: WriterOptions = {}): Writer {
  return new Writer({
    async put(name, _, timeoutMs) {
      const { status, body } = await api.request("POST", CONFIG_MAPS, { metadata: { name } }, timeoutMs);
      if (status !== 201) throw new Error(`HTTP ${status}: ${body.message ?? body}`);
    },
    close() {},
  }, { prefix: `writer-${crypto.randomUUID().slice(0, 8)}-`, ...options });
}

/** Creates so many ConfigMaps, and holds a watch to seeing each once, in order. `meanwhile` runs before each. */
export async function assertWritesAndWatches(
  api: Apiserver,
  count: number,
  meanwhile: (index: number) => unknown = () => {},
): Promise<void> {
  const prefix = crypto.randomUUID();
  using watch = await api.watch(CONFIG_MAPS);
  const names = Array.from({ length: count }, (_, index) => `${prefix}-${index}`);
  for (const [index, name] of names.entries()) {
    await meanwhile(index);
    // A write that was in flight is the client's to send again, and may turn out to have been applied.
    const written = async (): Promise<boolean> =>
      [201, 409].includes((await api.request("POST", CONFIG_MAPS, { metadata: { name } })).status);
    await until(`${name} to be written`, written);
  }
  const seen = (): string[] =>
    watch.events.map(({ object }) => object.metadata.name).filter((name) => name?.startsWith(prefix));
  await until("the last event", () => seen().includes(names.at(-1)!));
  assert.deepEqual(seen(), names);
  assert.equal(watch.closed, undefined);
}
