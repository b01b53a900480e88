import { type Cluster, startCluster } from "../../../tests/rig/cluster.ts";
import { createAuthority } from "../../../tests/rig/pki.ts";
import { type Result, run } from "../../../tests/rig/process.ts";
import { quorate } from "../../../tests/rig/quorate.ts";
import { type Benchmark, type Figure, median } from "../figure.ts";

interface Timed extends Result {
  ms: number;
}

async function timed(start: () => Promise<Result>): Promise<Timed> {
  const startedAt = performance.now();
  const result = await start();
  return Object.assign(result, { ms: performance.now() - startedAt });
}

/** Runs both programs in turn, after `prepare` has set the scene and given their flags. */
async function race(
  cluster: Cluster,
  words: { quorate: string; etcdctl: string },
  rounds: number,
  prepare: () => string[] | Promise<string[]>,
): Promise<{ ours: Timed[]; theirs: Timed[] }> {
  const ours: Timed[] = [];
  const theirs: Timed[] = [];
  for (let round = 0; round < rounds; round++) {
    const ourFlags = await prepare();
    ours.push(await timed(() => quorate([...words.quorate.split(" "), ...ourFlags])));
    const theirFlags = await prepare();
    theirs.push(await timed(() => run(cluster.release.etcdctl, [...words.etcdctl.split(" "), ...theirFlags])));
  }
  return { ours, theirs };
}

const medianMs = (runs: Timed[]): number => median(runs.map(({ ms }) => ms));

function cell(runs: Timed[]): string {
  return `${Math.round(medianMs(runs))} ms, exit ${[...new Set(runs.map(({ code }) => code))].join(" or ")}`;
}

async function version({ folder }: Cluster, rounds: number): Promise<Figure> {
  const empty = ["run", "--no-config", folder.write("empty.js", "")];
  const [ours, theirs]: Timed[][] = [[], []];
  await quorate(["--version"]);
  for (let round = 0; round < rounds; round++) {
    ours.push(await timed(() => quorate(["--version"])));
    theirs.push(await timed(() => run(Deno.execPath(), empty)));
  }
  const ratio = medianMs(ours) / medianMs(theirs);
  return {
    measure: "--version",
    quorate: cell(ours),
    peers: { "an empty Deno script": cell(theirs) },
    target: `at most 2 times an empty script (is ${ratio.toFixed(1)})`,
    met: ratio <= 2 && ours.every(({ code }) => code === 0),
  };
}

async function memberList(cluster: Cluster, rounds: number): Promise<Figure> {
  const words = { quorate: "member list", etcdctl: "member list" };
  // The first run unpacks and fills the caches.
  await race(cluster, words, 1, () => cluster.quorateFlags);
  const { ours, theirs } = await race(cluster, words, rounds, () => cluster.quorateFlags);
  const ratio = medianMs(ours) / medianMs(theirs);
  return {
    measure: `member list, ${cluster.tls ? "mutual TLS" : "plain"}`,
    quorate: cell(ours),
    peers: { etcdctl: cell(theirs) },
    target: `at most 5 times etcdctl (is ${ratio.toFixed(1)})`,
    met: ratio <= 5 && [...ours, ...theirs].every(({ code }) => code === 0),
  };
}

async function frozen(cluster: Cluster, role: "follower" | "leader", rounds: number): Promise<Figure> {
  const thaw = async (): Promise<void> => {
    for (const member of cluster.members) member.thaw();
    await cluster.waitHealthy();
  };
  const { ours, theirs } = await race(cluster, { quorate: "health", etcdctl: "endpoint health" }, rounds, async () => {
    await thaw();
    const victim = role === "leader" ? await cluster.leader() : (await cluster.followers())[0];
    victim.freeze();
    return ["--endpoints", [...new Set([victim.clientUrl, ...cluster.endpoints])].join(","), ...cluster.tlsFlags];
  });
  await thaw();
  return {
    measure: `health, the ${role} just frozen and listed first`,
    quorate: cell(ours),
    peers: { etcdctl: cell(theirs) },
    target: "exit 3 within 2.5 s",
    met: medianMs(ours) <= 2500 && ours.every(({ code }) => code === 3),
  };
}

async function denied(cluster: Cluster, fault: string, tls: string[], cause: RegExp, rounds: number): Promise<Figure> {
  const flags = ["--endpoints", cluster.endpoints.join(","), ...tls];
  const { ours, theirs } = await race(cluster, { quorate: "health", etcdctl: "endpoint health" }, rounds, () => flags);
  const named = ours.every(({ stderr }) => cause.test(stderr));
  return {
    measure: `health, ${fault}`,
    quorate: `${cell(ours)}, cause ${named ? "named" : "not named"}`,
    peers: { etcdctl: cell(theirs) },
    target: "exit 7 within 2 s, and says which",
    met: named && ours.every(({ code, ms }) => code === 7 && ms <= 2000),
  };
}

export const benchmark: Benchmark = {
  title: "Whole commands, from start to exit: median",
  async run({ quick }) {
    const [many, few] = quick ? [3, 1] : [21, 5];
    await using plain = await startCluster();
    const figures = [await version(plain, many), await memberList(plain, many)];
    await plain[Symbol.asyncDispose]();

    await using cluster = await startCluster({ tls: true });
    const { ca, cert, key } = cluster.tls!;
    const wrongCa = [
      "--cacert",
      (await createAuthority(cluster.folder.file("other"))).cert,
      "--cert",
      cert,
      "--key",
      key,
    ];
    return figures.concat(
      await memberList(cluster, many),
      await frozen(cluster, "follower", few),
      await frozen(cluster, "leader", few),
      await denied(cluster, "a wrong CA", wrongCa, /not signed by the given CA/, few),
      await denied(cluster, "no client certificate", ["--cacert", ca], /requires a client certificate/, few),
    );
  },
};
