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

/** With `lan`, it listens at that address too, and asks those who come from there for the password. */
export async function startPostgres(
  lan?: { host: string; password: string },
): Promise<AsyncDisposable & { url: string }> {
  await using starting = new AsyncDisposableStack();
  const data = starting.use(tempFolder()).file("data");
  const port = freePort();
  await mustRun(...unprivileged(await beside("initdb"), "-D", data, "-U", "postgres", "-E", "UTF8", "--no-sync"));
  if (lan) {
    Deno.writeTextFileSync(join(data, "pg_hba.conf"), `host all all ${lan.host}/24 scram-sha-256\n`, { append: true });
  }
  const listen = lan ? ["-h", `127.0.0.1,${lan.host}`] : [];
  const server = starting.use(
    spawn(...unprivileged(await tool("postgres"), "-D", data, ...listen, "-p", `${port}`, "-k", "", "-F")),
  );
  await server.waitFor("PostgreSQL", () => sql(port, "select 1"));
  if (lan) await sql(port, `alter user postgres password '${lan.password}'`);
  const started = starting.move();
  const way = lan ? `:${encodeURIComponent(lan.password)}@${lan.host}` : "@127.0.0.1";
  const url = `postgres://postgres${way}:${port}/kine?sslmode=disable`;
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

/**
 * `etcd3` is that section of its configuration, and `enter` puts it on another machine. Its loop runs every second, so
 * that faults meet it at work.
 */
export async function startPatroni(
  name: string,
  etcd3: object,
  enter: string[] = [],
  place: object = { scope: "demo" },
): Promise<Patroni> {
  await using starting = new AsyncDisposableStack();
  const folder = starting.use(tempFolder());
  const [port, api] = [freePort(), `127.0.0.1:${freePort()}`];
  const config = {
    ...place,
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
  const file = folder.write("patroni.yml", JSON.stringify(config));
  const [program, ...args] = [...enter, ...unprivileged(await tool("patroni"), file).flat()];
  const child = starting.use(spawn(program, args));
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
