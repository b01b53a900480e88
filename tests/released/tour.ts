// Runs every command of one build on a real cluster, and notes what a script could rely on, and what it stored.
import { hostname } from "node:os";
import { basename } from "node:path";
import { PATHS } from "../../lib/k3s/format.ts";
import { EtcdClient } from "../rig/client.ts";
import { type Cluster, startCluster } from "../rig/cluster.ts";
import { UNCHECKED } from "../rig/member-command.ts";
import { startProxy } from "../rig/proxy.ts";
import { waitAllHealthy } from "../rig/proxy-view.ts";
import { quorate } from "../rig/quorate.ts";
import { recordPath, withRestoreTool } from "../rig/snapshots.ts";
import { until } from "../rig/wait.ts";

export interface Tour {
  /** For each command line and route: its exit code or status, and each field or metric as `path: type`. */
  outputs: Record<string, string[]>;
  keys: Record<string, string>;
  files: Record<string, string>;
  /** A zipped snapshot, in base64. Its record is among the files. */
  snapshot: { name: string; bytes: string };
}

export const TOKEN = { K3S_TOKEN: "secret" };
export const NEWCOMER = ["--peer-urls", "http://127.42.18.4:2380"];

/** The same addresses give the same cluster and member IDs, so what one run stored fits the next. */
export function startTouredCluster(): Promise<Cluster> {
  return startCluster({ subnet: "127.42.18", flags: UNCHECKED });
}

export function fieldsOf(value: unknown, path = ""): string[] {
  if (value === null) return [`${path}: null`];
  if (Array.isArray(value)) return [`${path}: list`, ...value.flatMap((item) => fieldsOf(item, `${path}[]`))];
  if (typeof value !== "object") return [`${path}: ${typeof value}`];
  return Object.entries(value).flatMap(([key, field]) => fieldsOf(field, `${path}.${key}`));
}

export function metricsOf(text: string): string[] {
  const types = [...text.matchAll(/^# TYPE (\w+) (\w+)/gm)].map(([, name, type]) => `${name}: ${type}`);
  // These labels' values are a fixed set, and each is there from the start.
  const fixed = /^(reason|le)=/;
  const labels = [...text.matchAll(/^(\w+)\{(.*)\}/gm)].flatMap(([, name, pairs]) =>
    pairs.match(/\w+="[^"]*"/g)!.map((pair) => `${name} ${fixed.test(pair) ? pair : pair.split("=")[0]}: label`)
  );
  return [...types, ...labels];
}

export async function takeTour(binary?: string): Promise<Tour> {
  await using cluster = await startTouredCluster();
  const { folder, members: [m1, m2, m3] } = cluster;
  await cluster.moveLeader(m1);
  using etcd = new EtcdClient(m1.clientUrl);
  using written = await etcd.watch("");
  await using proxy = await startProxy(cluster, [], { binary });
  await waitAllHealthy(proxy, cluster.members);
  await until("the proxy to register", () => written.events.length > 0);

  const tour: Tour = { outputs: {}, keys: {}, files: {}, snapshot: { name: "", bytes: "" } };
  const note = (label: string, facts: string[]) => tour.outputs[label] = [...new Set(facts)].sort();
  const anonymous = (text: string) => text.replaceAll(folder.path, "/srv").replaceAll(`"${hostname()}"`, '"node-1"');
  const keep = (name: string, path: string) => tour.files[name] = anonymous(Deno.readTextFileSync(path));
  const env = { ...withRestoreTool(cluster).env, ...TOKEN, QUORATE_ENDPOINTS: m1.clientUrl, QUORATE_JSON: "1" };
  const run = async (line: string, ...more: string[]) => {
    const options = { binary, env: { ...env, QUORATE_NODE_NAME: "node-1" }, cwd: folder.path, stdin: "value" };
    const result = await quorate([...line.split(" "), ...more], options);
    note(line, [`exit ${result.code}: code`, ...fieldsOf(result.json())]);
    return result.json();
  };
  const runAll = async (...lines: string[]) => {
    for (const line of lines) await run(line);
  };

  await runAll(
    "health --key-prefix /registry",
    "wait --member m1",
    "endpoints",
    "member list",
    "member id m1",
    "leader",
  );
  await runAll("doctor --skip versions", "member id nobody", "health --timeout soon", "member remove m2");
  await runAll(
    "kv put /key",
    "kv get /key",
    "kv list /key",
    "kv list /key --count",
    "kv list /key --encryption-report",
  );
  await runAll("kv put /gone --if-revision 0", "kv delete /gone");
  for (const path of Object.values(PATHS)) folder.write(`server/${path}`, "stored");
  await runAll("bootstrap save --dir server", "bootstrap restore --dir restored", "bootstrap check --dir restored");

  const { place } = await run("snapshot save backups --compress");
  tour.snapshot = { name: basename(place), bytes: Deno.readFileSync(place).toBase64() };
  keep("record", recordPath(place));
  await runAll("snapshot list", "snapshot list backups", "snapshot verify --latest backups");
  await runAll("snapshot reconcile backups", "snapshot prune backups --keep 1");
  await run("snapshot restore --latest backups --data-dir data --name m1");
  keep("quorate-restore.json", folder.file("data/member/quorate-restore.json"));
  await run("snapshot restore --latest backups --preset k3s");

  await runAll("defrag", "maintenance run m3 --no-restart -- /bin/true", "leader --move-to m1");
  await runAll("maintenance begin m1 --holder node-1 --reason reboot", "status", "maintenance list");
  const whileReserved = await etcd.range("/quorate/");
  await runAll("maintenance end m1 --holder node-1", "compact --keep 1");
  await etcd.setAlarm(m1.id, "NOSPACE");
  await runAll("doctor --skip versions,data", "recover nospace");

  for (const route of ["/healthz", "/readyz", "/status", "/metrics"]) {
    await cluster.etcdctl(["get", "/key"], { endpoints: [proxy.url] });
    const { status, body } = await proxy.admin(route);
    const facts = route === "/status" ? fieldsOf(JSON.parse(body)) : route === "/metrics" ? metricsOf(body) : [];
    note(route, [`${status}: status`, ...facts]);
  }
  await proxy.stop();
  keep("state.json", `${proxy.stateDir}/state.json`);
  await run("adopt", cluster.id, "--state-dir", "state");
  keep("adopt.json", folder.file("state/adopt.json"));

  await run("member add m4 --env-file etcd.env", ...NEWCOMER);
  keep("etcd.env", folder.file("etcd.env"));
  await run("member promote --dry-run", NEWCOMER[1]);
  await run("member join m4 --dry-run", ...NEWCOMER);
  await run("member remove", NEWCOMER[1]);
  await cluster.moveLeader(m1);
  await m3.kill();
  await run("member replace m3 --name m4 --dry-run", ...NEWCOMER);
  await run("member replace m3 --name m4", ...NEWCOMER, "--", "/bin/false");
  await m2.kill();
  await run("recover plan");

  for (const { key, value } of [...written.events.filter(({ type }) => type === "PUT"), ...whileReserved]) {
    tour.keys[key] = anonymous(value);
  }
  return tour;
}
