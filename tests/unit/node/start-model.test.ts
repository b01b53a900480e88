import assert from "node:assert/strict";
import { transitions } from "../../../lib/node/rules/state.ts";
import { holds } from "../../rig/fuzz.ts";
import { histories } from "./start-histories.ts";
import { REAL_RULES, World } from "./start-model.ts";

const { decideStart, startActions, decideRound } = REAL_RULES;

/** Gives the steps that were taken in all the histories. `only` picks one kind of violation. */
async function explore(rules, { reckless = false, only = /^/ } = {}) {
  const taken = new Set();
  await holds(histories, (history) => {
    const world = new World({ ...REAL_RULES, ...rules }, history, { reckless });
    try {
      world.play(history.events);
      if (!reckless) world.heal();
    } catch (error) {
      if (only.test(error.message)) throw error;
    }
    for (const step of world.taken) taken.add(step);
  }, 2000);
  return [...taken].sort().join(" ");
}

Deno.test("while a majority keeps its disks: one cluster, no lost write, and all nodes in it after healing", async () => {
  assert.equal(await explore({}), "found join leave refuse replace reset set-aside start stay-out wait");
});

Deno.test("while any disk remembers the cluster, no wipe leads to a second one", async () => {
  assert.match(await explore({}, { reckless: true }), /replace/);
});

const overruled = (when, step) => ({
  decideStart(facts) {
    const plan = decideStart(facts);
    return when(plan, facts) ? { step, why: "planted" } : plan;
  },
});
const hearing = (change) => ({
  decideStart: (facts) => decideStart({ ...facts, others: facts.others.map((other) => change(other, facts)) }),
});
const PLANTED = [
  [
    "the first node founds when no cluster answers",
    overruled(({ step }, { address, peers }) => step === "wait" && address === peers[0] && peers.length > 1, "found"),
    /^two clusters/,
  ],
  [
    "a lone node founds unasked",
    overruled(({ step }, { peers }) => step === "wait" && peers.length === 1, "found"),
    /^two clusters/,
  ],
  [
    "a silent peer counts as a new one",
    hearing((other, { peers }) => ({ ...other, said: other.said ?? { peers, aheadMs: 0 } })),
    /^two clusters/,
  ],
  [
    "a peer's past is not asked for",
    hearing((other) => ({ ...other, said: other.said && { ...other.said, hasEverJoined: false } })),
    /^two clusters/,
  ],
  [
    "data is moved aside when no quorum answers",
    overruled(({ step }, { clusters }) => step === "start" && clusters.length === 0, "set-aside"),
    /^lost data/,
  ],
  ["a wiped member is never replaced", overruled(({ step }) => step === "replace", "wait"), /^no convergence/],
  [
    "a founder writes that it has joined, and only then that it founds",
    {
      startActions: (plan, facts, token) => [
        ...plan.step === "found" && facts.state.phase.name === "empty"
          ? [{ do: "save", transition: transitions.becomeMember }]
          : [],
        ...startActions(plan, facts, token),
      ],
    },
    /^no convergence/,
  ],
  [
    "a founder lets clients in before its founding is written down as finished",
    {
      decideRound: (facts) =>
        decideRound(
          facts.state.phase.name === "founding" ? { ...facts, state: transitions.becomeMember(facts.state) } : facts,
        ),
    },
    /^(lost data|two clusters)/,
  ],
];

for (const [fault, rules, violation] of PLANTED) {
  Deno.test(`the model catches a planted fault: ${fault}`, async () => {
    await assert.rejects(explore(rules, { only: violation }), ({ cause }) => violation.test(cause.message));
  });
}
