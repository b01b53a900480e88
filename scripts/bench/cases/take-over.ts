import { type EstateLayout, LAYOUTS, startEstate } from "../../../tests/rig/estates.ts";
import { Writer } from "../../../tests/rig/writers.ts";
import { etcdRelease, type EtcdSeries } from "../../tools/etcd.ts";
import type { Benchmark, Figure } from "../figure.ts";

const WRITERS = 8;
const ROUNDS = 10;
/** Over a second of writing, in which each client dials the restarted member again. */
const SETTLING_WRITES = 50;
const PLAIN_RESTART = "systemctl reset-failed etcd; systemctl restart etcd";

/** The errors that the writers saw, for each restart. */
type Restarts = string[][];

const failedIn = (restarts: Restarts): number => restarts.flat().length;

function describe(restarts: Restarts): string {
  const hit = restarts.filter((errors) => errors.length > 0).length;
  return `failed writes: ${failedIn(restarts)}, in ${hit} of ${restarts.length} restarts`;
}

async function measure(name: string, layout: EstateLayout, series: EtcdSeries, rounds: number): Promise<Figure[]> {
  await using estate = await startEstate(layout, (await etcdRelease(series)).etcd);
  await estate.waitHealthy();
  await using held = new AsyncDisposableStack();
  const writers = Array.from({ length: WRITERS }, () => held.use(new Writer(estate.client(), { pauseMs: 25 })));
  const roll = async (script: string, restarts: Restarts): Promise<void> => {
    for (const server of estate.servers) {
      const before = writers.map(({ failures }) => failures.length);
      await server.run(script);
      await estate.waitHealthy();
      await Promise.all(writers.map((writer) => writer.waitForWrites(SETTLING_WRITES)));
      const errors = writers.flatMap(({ failures }, index) => failures.slice(before[index]).map(({ error }) => error));
      for (const error of errors) console.error(`${name}, ${script}: ${error}`);
      restarts.push(errors);
    }
  };

  const [plain, takenOver, handedBack]: Restarts[] = [[], [], []];
  for (let round = 0; round < rounds; round++) {
    await roll(PLAIN_RESTART, plain);
    await roll(`quorate node take-over ${estate.flags}`, takenOver);
    await roll("quorate node hand-back", handedBack);
  }
  return Object.entries({ "take-over": takenOver, "hand-back": handedBack }).map(([command, restarts]) => ({
    measure: `${name}, etcd ${series}: node ${command}`,
    quorate: describe(restarts),
    peers: { "systemctl restart": describe(plain) },
    target: "no more failed writes",
    met: failedIn(restarts) <= failedIn(plain),
  }));
}

export const benchmark: Benchmark = {
  title: "Members are taken over, handed back and restarted, under writers that dial them directly",
  async run({ quick }): Promise<Figure[]> {
    const rounds = quick ? 1 : ROUNDS;
    return [
      ...await measure("Debian", LAYOUTS.debian, "3.4", rounds),
      ...await measure("Pigsty", LAYOUTS.pigsty, "3.7", rounds),
    ];
  },
};
