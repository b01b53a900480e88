import assert from "node:assert/strict";
import * as fc from "fast-check";
import type { Situation, Turn } from "../../../lib/coordination/situation.ts";
import { type Intent, nextStep } from "../../../lib/coordination/take-out-plan.ts";
import { holds } from "../../rig/fuzz.ts";
import { FREE, hasQuorum, heldFor, situationOf, situations } from "../../rig/situations.ts";

const stop = (index: number, flags = {}): Intent => ({
  act: "stop",
  id: `a${index}`,
  allowOutage: false,
  force: false,
  ...flags,
});
const defrag = (index: number, flags = {}): Intent => ({
  act: "defrag",
  id: `a${index}`,
  allowPause: false,
  force: false,
  ...flags,
});
const removal = (index: number, flags = {}): Intent => (
  { act: "remove", id: `a${index}`, live: false, liveRemedy: "give --live", force: false, ...flags }
);

/** The steps on a cluster in which nothing else happens. */
function walk(situation: Situation, turn: Turn, intent: Intent): string {
  const plan = nextStep(situation, turn, intent);
  if ("kind" in plan) return `${plan.step} ${plan.kind}`;
  if (plan.step === "reserve" || plan.step === "drain") {
    return `${plan.step}, ${walk(situation, { state: "ours", drained: plan.step === "drain" }, intent)}`;
  }
  if (plan.step !== "hand-over") return plan.step;
  const leaderId = situation.members.find(({ id, up }) => up && id !== intent.id)!.id;
  return `hand-over, ${walk({ ...situation, leaderId }, turn, intent)}`;
}

Deno.test("the steps of taking a member out", () => {
  const third = (change) => {
    const situation = situationOf("uud");
    Object.assign(situation.members[2], change);
    return situation;
  };
  const barred = third({ error: { kind: "denied" } });
  const full: Turn = { state: "free", alarm: "NOSPACE" };
  const live = { live: true };
  const cases: [string, Situation | string, Turn, Intent, string][] = [
    ["a follower", "uuu", FREE, stop(1), "reserve, drain, act"],
    ["the leader", "uuu", FREE, removal(0, live), "reserve, drain, hand-over, act"],
    ["a sole voter has no successor", "u", FREE, defrag(0), "reserve, drain, act"],
    ["a dead voter needs no drain", "uud", FREE, removal(2), "reserve, act"],
    ["a learner needs nothing", "uuL", FREE, removal(2), "act"],
    ["an absent member", "u", FREE, removal(5), "gone"],
    ["the member that is down may be the one whose turn it is", "uud", heldFor(2), stop(1), "wait refused"],
    ["no turn lets one of two stop", "uu", heldFor(0), stop(1), "refuse refused"],
    ["a member that is down is not defragmented", "uud", FREE, defrag(2), "skip"],
    ["a defragmentation is waited out", third({ list: [] }), FREE, defrag(2), "wait refused"],
    ["a reserved member counts as down", "uud", heldFor(1), removal(2), "wait refused"],
    ["a dead member goes if both can be spared", "uuuud", heldFor(1), removal(4), "act"],
    ["the reserved member may be rebooting", "uud", heldFor(2), removal(2), "refuse refused"],
    ["it goes by force", "uud", heldFor(2), removal(2, { force: true }), "act"],
    ["a command's own lease is waited out", "uuu", heldFor(2, true), removal(2, live), "wait refused"],
    ["a live one waits, even forced", "uuu", heldFor(1), removal(2, { ...live, force: true }), "wait refused"],
    ["NOSPACE stops a live one", "uuu", full, removal(1, live), "refuse read-only"],
    ["unless forced", "uuu", full, removal(1, { ...live, force: true }), "act"],
    ["NOSPACE does not stop a dead one", "uud", full, removal(2), "act"],
    ["nor its own cure", "uuu", full, defrag(0), "hand-over, act"],
    ["CORRUPT does", "uuu", { state: "free", alarm: "CORRUPT" }, defrag(0), "refuse read-only"],
    ["a leader that only we cannot reach is up", situationOf("uud", { leader: 2 }), FREE, removal(2), "refuse refused"],
    ["so may be one that turns us away", barred, FREE, removal(2), "refuse refused"],
    ["and it is then drained like any other", barred, FREE, removal(2, live), "reserve, drain, act"],
    [
      "or one that cannot be dialled",
      third({ clientUrls: ["https://0.0.0.0:2379"] }),
      FREE,
      removal(2),
      "refuse refused",
    ],
    ["or one with another's URL", third({ clientUrls: ["https://10.0.0.0:2379"] }), FREE, removal(2), "refuse refused"],
  ];
  for (const [name, situation, turn, intent, steps] of cases) {
    assert.equal(walk(typeof situation === "string" ? situationOf(situation) : situation, turn, intent), steps, name);
  }
});

Deno.test("one stop or removal goes ahead exactly when a naive count finds quorum after it, or the cost was accepted", () =>
  holds(fc.tuple(situations, fc.nat(), fc.boolean(), fc.boolean()), ([letters, pick, permitted, force]) => {
    const index = pick % letters.length;
    const replaced = (by: string) => letters.slice(0, index) + by + letters.slice(index + 1);
    const learner = "LDN".includes(letters[index]);
    const acts = (intent: Intent) => walk(situationOf(letters), FREE, intent).endsWith("act");
    const small = letters.replace(/[LDN]/g, "").length <= 2;
    assert.equal(
      acts(stop(index, { allowOutage: permitted, force })),
      force || learner || (permitted && small) || hasQuorum(replaced("d")),
    );
    assert.equal(
      acts(removal(index, { live: permitted, force })),
      /[ud?n]/.test(replaced("")) && (permitted || letters[index] !== "u") &&
        (force || learner || hasQuorum(replaced(""))),
    );
  }, 4000));

Deno.test("in any sequence of commands and faults, no command's act leaves too few voters up and unpromised", async () => {
  const event = fc.tuple(
    fc.constantFrom("step", "step", "step", "step", "step", "start", "flip", "end"),
    fc.nat(),
    fc.nat(),
  );
  const acted = new Set<string>();
  await holds(
    fc.tuple(fc.integer({ min: 3, max: 7 }), fc.array(event, { minLength: 80, maxLength: 120 })),
    ([size, events]) => {
      const world = situationOf("u".repeat(size));
      const commands: { intent: Intent; drained: boolean; granted?: boolean }[] = [];
      let holder: typeof commands[number] | undefined;
      const finish = (command) => {
        commands.splice(commands.indexOf(command), 1);
        if (holder === command) holder = undefined;
      };
      for (const [what, a, b] of events) {
        const member = world.members[a % world.members.length];
        const index = Number(member.id.slice(1));
        if (what === "flip") member.up = !member.up;
        if (what === "end" && holder?.granted) finish(holder);
        if (what === "start") {
          commands.push({
            intent: [stop(index), removal(index, { live: true })][b % 2],
            drained: false,
          });
        }
        const command = commands[a % commands.length];
        // Without quorum no command gets a view.
        if (
          what !== "step" || !command || command.granted ||
          !hasQuorum(world.members.map((m) => m.up ? "u" : "d").join(""))
        ) continue;
        if (!world.members.some(({ id, up }) => up && id === world.leaderId)) {
          world.leaderId = world.members.find((m) => m.up)!.id;
        }
        const { intent } = command;
        const turn: Turn = !holder
          ? FREE
          : holder === command
          ? { state: "ours", drained: command.drained }
          : heldFor(Number(holder.intent.id.slice(1)), holder.intent.act !== "stop");
        const { step } = nextStep(world, turn, intent);
        if (step === "reserve") holder = command;
        else if (step === "drain") command.drained = true;
        else if (step === "hand-over") world.leaderId = world.members.find(({ id, up }) => up && id !== intent.id)!.id;
        else if (step === "refuse" || step === "gone") finish(command);
        if (step !== "act") continue;
        assert.notEqual(world.leaderId, intent.id);
        acted.add(`${intent.act} ${holder === command ? "in its turn" : "beside a reservation"}`);
        if (intent.act === "remove") {
          world.members = world.members.filter(({ id }) => id !== intent.id);
          finish(command);
        } else command.granted = true;
        const promised = commands.filter(({ granted }) => granted).map(({ intent }) => intent.id);
        assert.ok(hasQuorum(world.members.map(({ id, up }) => up && !promised.includes(id) ? "u" : "d").join("")));
      }
    },
    2000,
  );
  assert.deepEqual([...acted].sort(), ["remove beside a reservation", "remove in its turn", "stop in its turn"]);
});

Deno.test("a command without --force is refused alike, and is never offered it", () => {
  const turns = fc.constantFrom<Turn>(FREE, { state: "free", alarm: "NOSPACE" }, { state: "free", alarm: "CORRUPT" });
  let offers = 0;
  holds(fc.tuple(situations, turns, fc.nat()), ([letters, turn, pick]) => {
    const [plain, without] = [false, true].map((noForceFlag) =>
      nextStep(situationOf(letters), turn, stop(pick % letters.length, { noForceFlag }))
    );
    assert.deepEqual({ ...without, why: "" }, { ...plain, why: "" });
    assert.doesNotMatch(without.why ?? "", /--force/);
    if (plain.why?.includes("--force")) offers++;
  }, 1000);
  assert.ok(offers > 100);
});
