// Real PostgreSQL, alone or under Patroni.
import { dirname, join } from "node:path";
import { tool } from "../../scripts/tools/tool.ts";
import { freePort } from "./addresses.ts";
import { type Child, mustRun, spawn } from "./process.ts";
import { tempFolder } from "./temp.ts";

/**
 * PostgreSQL refuses to run as root, and no other user may be able to reach the tools folder. In a user namespace root
 * goes by another number. The process namespace ends the server's own children with it.
 */
function unprivileged(program: string, ...args: string[]): [string, string[]] {
  const own = ["--map-user=65534", "--map-group=65534", "--pid", "--mount-proc", "--kill-child"];
  return ["unshare", [...own, program, ...args]];
}

async function beside(name: string): Promise<string> {
  return join(dirname(await tool("postgres")), name);
}

export async function sql(port: number, statement: string): Promise<string> {
  const args = ["-h", "127.0.0.1", "-p", `${port}`, "-U", "postgres", "-Atc", statement];
  return (await mustRun(await beside("psql"), args)).stdout.trim();
}

export async function startPostgres(): Promise<AsyncDisposable & { url: string }> {
  await using starting = new AsyncDisposableStack();
  const data = starting.use(tempFolder()).file("data");
  const port = freePort();
  await mustRun(...unprivileged(await beside("initdb"), "-D", data, "-U", "postgres", "-E", "UTF8", "--no-sync"));
  const server = starting.use(
    spawn(...unprivileged(await tool("postgres"), "-D", data, "-p", `${port}`, "-k", "", "-F")),
  );
  await server.waitFor("PostgreSQL", () => sql(port, "select 1"));
  const started = starting.move();
  const url = `postgres://postgres@127.0.0.1:${port}/kine?sslmode=disable`;
  return { url, [Symbol.asyncDispose]: () => started.disposeAsync() };
}

export interface Patroni extends AsyncDisposable {
  child: Child;
  /** PostgreSQL's. */
  port: number;
  /** How many times its loop has ended with the lock in hand. */
  roundsAsLeader(): number;
}

/** The longest that Patroni waits for etcd before it demotes. Its default is 10. */
export const RETRY_TIMEOUT_SECONDS = 5;

/** `etcd3` is that section of its configuration. Its loop runs every second, so that faults meet it at work. */
export async function startPatroni(name: string, etcd3: object): Promise<Patroni> {
  await using starting = new AsyncDisposableStack();
  const folder = starting.use(tempFolder());
  const [port, api] = [freePort(), `127.0.0.1:${freePort()}`];
  const config = {
    scope: "demo",
    name,
    etcd3,
    restapi: { listen: api, connect_address: api },
    bootstrap: { dcs: { ttl: 20, loop_wait: 1, retry_timeout: RETRY_TIMEOUT_SECONDS }, initdb: ["no-sync"] },
    postgresql: {
      listen: `127.0.0.1:${port}`,
      connect_address: `127.0.0.1:${port}`,
      data_dir: folder.file("data"),
      bin_dir: await beside(""),
      pgpass: folder.file("pgpass"),
      authentication: { superuser: { username: "postgres" }, replication: { username: "replicator" } },
      pg_hba: ["host all all 127.0.0.1/32 trust", "host replication all 127.0.0.1/32 trust"],
      parameters: { unix_socket_directories: "", fsync: "off" },
    },
    watchdog: { mode: "off" },
  };
  const child = starting.use(
    spawn(...unprivileged(await tool("patroni"), folder.write("patroni.yml", JSON.stringify(config)))),
  );
  const ready = /the leader with the lock|a secondary, and following a leader/;
  await child.waitForLog(ready, { timeoutMs: 120_000 });
  const started = starting.move();
  return {
    child,
    port,
    roundsAsLeader: () => child.log().match(/no action.*the leader with the lock/g)?.length ?? 0,
    [Symbol.asyncDispose]: () => started.disposeAsync(),
  };
}
