import { summarise } from "../../simulation/simulate.ts";
import { PROFILES } from "../../simulation/world.ts";
import { type Benchmark, median } from "../figure.ts";

const spread = (sortedMs: number[]): string =>
  `${Math.round(median(sortedMs))} ms (worst ${Math.round(sortedMs.at(-1)!)})`;

export const benchmark: Benchmark = {
  title: "The detector in simulation (virtual time)",
  run: ({ quick }) =>
    Promise.resolve(
      Object.entries(PROFILES).map(([name, profile]) => {
        const { runs, falseCuts, followerMs, leaderMs } = summarise(profile, quick ? 70 : 7000);
        const quorate = `${falseCuts} false cuts in ${runs} schedules; follower ${spread(followerMs)}; leader ${
          spread(leaderMs)
        }`;
        return { measure: name, quorate, peers: {} };
      }),
    ),
};
