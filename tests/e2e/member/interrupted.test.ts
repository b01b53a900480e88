// @plan etcd=3.7 seconds=100 cores=0.35
import assert from "node:assert/strict";
import { CallRelay } from "../../rig/call-relay.ts";
import { startCluster } from "../../rig/cluster.ts";
import type { Member } from "../../rig/member.ts";
import { quorate, spawnQuorate } from "../../rig/quorate.ts";

const CHANGES = /^(Member(Add|Remove|Promote)|MoveLeader|Txn|DeleteRange)$/;

Deno.test("a command that is killed after any step, or loses a reply, reaches the same end", async (t) => {
  using relay = new CallRelay();
  await using cluster = await startCluster({ size: 2, start: false, flags: ["--strict-reconfig-check=false"] });
  const flags = ["--endpoints", cluster.members.map((member) => relay.front(member)).join()];
  await cluster.start();
  const [m1] = cluster.members;
  const command = (args: string[]) => ["member", args[0], ...flags, "--json", ...args.slice(1)];
  const prepare = async () => {
    const member = await cluster.prepareMember();
    relay.front(member);
    return member;
  };
  const named = (member: Member) => [member.name, "--peer-urls", member.peerUrl];
  const voters = async () => (await cluster.refresh(m1)).map((m) => m.isLearner ? "learner" : m.name).sort().join();
  const ownKeys = async () => (await cluster.etcdctl(["get", "--prefix", "/quorate/"], { member: m1 })).stdout;

  /** Kills one run after another, each one change further on, until one gets through. Gives the changes and its result. */
  async function killAfterEachStep(args: string[]) {
    const killedAfter: string[] = [];
    for (;;) {
      await using child = spawnQuorate(command(args));
      // Each rerun takes the reservation afresh, so the writes that an earlier run died after are let through.
      const repeats = killedAfter.slice(killedAfter.findLastIndex((m) => m.startsWith("Member")) + 1);
      relay.losesReply = async (method) => {
        if (!CHANGES.test(method) || !child.running) return false;
        if (repeats.includes(method)) return !repeats.splice(repeats.indexOf(method), 1);
        killedAfter.push(method);
        await child.kill();
        return true;
      };
      const result = await child.exit;
      relay.losesReply = () => false;
      if (result.signal === null) {
        assert.equal(result.code, 0, result.stderr);
        return { killedAfter, ...result.json() };
      }
      // A killed run's reservation must hold a lease, and here its 15 s are skipped.
      const { stdout } = await cluster.etcdctl(["lease", "list"], { member: m1 });
      for (const lease of stdout.match(/^[\da-f]{16}$/gm) ?? []) await cluster.etcdctl(["lease", "revoke", lease]);
    }
  }

  const m3 = await prepare();
  await t.step("join", async () => {
    // CMD kills its parent, which is the step between the addition and the promotion.
    const script = '"$0"; until "$1" --endpoints "$2" endpoint status; do sleep 0.1; done; kill -9 $PPID';
    const start = ["sh", "-c", script, ...m3.startCommand(), cluster.release.etcdctl, m3.clientUrl];
    const { killedAfter } = await killAfterEachStep(["join", ...named(m3), "--", ...start]);
    assert.deepEqual(killedAfter, ["MemberAdd", "MemberPromote"]);
    assert.equal(await voters(), "m1,m2,m3");
  });

  const m4 = await prepare();
  await t.step("replace, by name", async () => {
    await m3.kill();
    const { killedAfter } = await killAfterEachStep([
      "replace",
      "m3",
      "--name",
      ...named(m4),
      "--",
      ...m4.startCommand(),
    ]);
    assert.deepEqual(killedAfter, ["Txn", "Txn", "MemberRemove", "MemberAdd", "MemberPromote", "DeleteRange"]);
    assert.deepEqual([await voters(), await ownKeys()], ["m1,m2,m4", ""]);
  });

  await t.step("remove, of the leader", async () => {
    await cluster.moveLeader(m4);
    const { killedAfter, changed } = await killAfterEachStep(["remove", m4.id, "--live"]);
    assert.deepEqual(killedAfter.filter((method: string) => method !== "MoveLeader"), ["Txn", "Txn", "MemberRemove"]);
    assert.deepEqual([changed, await voters(), await ownKeys()], [false, "m1,m2", ""]);
  });

  const m5 = await prepare();
  await t.step("add --voter", async () => {
    const { killedAfter, member } = await killAfterEachStep(["add", ...named(m5), "--voter"]);
    assert.deepEqual(killedAfter, ["Txn", "MemberAdd"]);
    assert.deepEqual([await voters(), await ownKeys()], [",m1,m2", ""]);
    assert.equal((await quorate(command(["remove", member.id]))).code, 0);
  });

  await t.step("add and promote", async () => {
    const { killedAfter, env } = await killAfterEachStep(["add", ...named(m5)]);
    await m5.start({ env });
    const promotion = await killAfterEachStep(["promote", "m5"]);
    assert.deepEqual([killedAfter, promotion.killedAfter], [["MemberAdd"], ["MemberPromote"]]);
    assert.equal(await voters(), "m1,m2,m5");
  });

  const m6 = await prepare();
  await t.step("a lost reply is settled by looking, and nothing is sent twice", async () => {
    const lost: string[] = [];
    relay.losesReply = (method) => /^Member(Add|Remove|Promote)/.test(method) && lost.push(method) > 0;
    const result = await quorate(
      command(["replace", "m5", "--force", "--name", ...named(m6), "--", ...m6.startCommand()]),
    );
    assert.equal(result.code, 0, result.stderr);
    assert.deepEqual(lost, ["MemberRemove", "MemberAdd", "MemberPromote"]);
    assert.deepEqual([result.json().changed, await voters()], [true, "m1,m2,m6"]);
  });

  await t.step("a change that cannot be read back is exit 8", async () => {
    const add = command(["add", ...named(await prepare())]);
    let sent = false;
    relay.losesReply = (method) => sent ||= method === "MemberAdd";
    const result = await quorate([...add, "--timeout", "8s"]);
    assert.deepEqual([result.code, result.json().error.kind], [8, "unknown"], result.stderr);
    relay.losesReply = () => false;
    assert.equal((await quorate(add)).json().changed, false);
  });
});

/** Four members, of which m3 dies as soon as one is removed. */
async function losingAVoter(stack, etcdFlags) {
  const relay = stack.use(new CallRelay());
  const cluster = stack.use(await startCluster({ size: 4, start: false, flags: etcdFlags }));
  const endpoints = cluster.members.map((member) => relay.front(member)).join();
  await cluster.start();
  const [m1, , m3, m4] = cluster.members;
  await cluster.moveLeader(m1);
  relay.losesReply = async (method) => {
    if (method === "MemberRemove") await m3.kill();
    return false;
  };
  const replacing = async (old: Member, ...flags: string[]) => {
    await old.kill();
    const next = await cluster.prepareMember();
    relay.front(next);
    const named = ["--name", next.name, "--peer-urls", next.peerUrl, "--", ...next.startCommand()];
    return { next, args: ["member", "replace", old.name, "--endpoints", endpoints, "--json", ...flags, ...named] };
  };
  const waitsAndGoesOn = async (args: string[], waiting: string) => {
    await using child = spawnQuorate(args);
    await child.waitForLog(waiting);
    await m3.start();
    const { code, stderr } = await child.exit;
    assert.equal(code, 0, stderr);
    const members = await cluster.refresh(m1);
    assert.deepEqual(members.map((m) => m.isLearner || m.name).sort(), ["m1", "m2", "m3", "m5"]);
  };
  return { m4, replacing, waitsAndGoesOn };
}

Deno.test("a replacement that has removed its member waits for a voter that goes down just then", async (t) => {
  await using stack = new AsyncDisposableStack();
  const { m4, replacing, waitsAndGoesOn } = await losingAVoter(stack, ["--strict-reconfig-check=false"]);

  const first = await replacing(m4);
  await t.step(
    "it goes on when that voter is back",
    () => waitsAndGoesOn(first.args, "waiting: etcd takes no new member while m3"),
  );

  await t.step("at the deadline it is exit 4, and says what is left", async () => {
    const result = await quorate((await replacing(first.next, "--timeout", "10s")).args);
    assert.equal(result.code, 4, result.stderr);
    assert.match(result.json().error.message, /m3 .* is down.*m5 .* has been removed: run the same command again/);
  });
});

Deno.test("so does one with --force, which etcd itself refuses", async () => {
  await using stack = new AsyncDisposableStack();
  const { m4, replacing, waitsAndGoesOn } = await losingAVoter(stack, []);
  const { args } = await replacing(m4, "--force");
  await waitsAndGoesOn(args, "waiting: etcd refuses the addition of m5 (unhealthy cluster): m3");
});
