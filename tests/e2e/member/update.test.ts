// @plan etcd=3.7 seconds=8 cores=0.4
import assert from "node:assert/strict";
import { knownFaults } from "../../../lib/core/etcd-version.ts";
import { startCluster } from "../../rig/cluster.ts";
import { memberCommand, UNCHECKED } from "../../rig/member-command.ts";
import { until } from "../../rig/wait.ts";

Deno.test("member update", async (t) => {
  await using cluster = await startCluster({ size: 3, flags: UNCHECKED });
  const leader = await cluster.leader();
  const [moving, other] = await cluster.followers();
  const command = memberCommand(cluster);
  const update = async (code, { id }, url, flags = [], message = undefined) =>
    (await command(code, ["update", id, "--peer-urls", url, "--json", ...flags], message)).json();
  const listed = async ({ id }) => (await cluster.refresh(leader)).find((member) => member.id === id);
  const newUrl = `http://${moving.host}:2390`;

  await t.step("it is refused at another's address, or where quorum would not survive a mistake", async () => {
    await update(5, moving, other.peerUrl, ["--force"], new RegExp(`belongs to ${other.name}`));
    await other.kill();
    await update(5, moving, newUrl, [], new RegExp(`1 of the 2 voters .*${other.name} .* is down`));
    assert.equal((await update(0, moving, newUrl, ["--force", "--dry-run"])).changed, true);
    assert.deepEqual((await listed(moving)).peerUrls, [moving.peerUrl]);
    await other.start();
  });

  await t.step("a learner is never promoted by it", async () => {
    const learner = await cluster.addMember({ learner: true, start: false });
    const url = `http://${learner.host}:2390`;
    const faulty = knownFaults(cluster.release.version, "update") || cluster.release.version.startsWith("3.4.");
    await update(faulty ? 5 : 0, learner, url, ["--force"], faulty ? /which the change may promote/ : /changed/);
    const { isLearner, peerUrls } = await listed(learner);
    assert.deepEqual([isLearner, peerUrls], [true, [faulty ? learner.peerUrl : url]]);
    await cluster.removeMember(learner);
  });

  await t.step("a member moves, a rerun changes nothing, and it takes part at its new address", async () => {
    const { changed, member } = await update(0, moving, newUrl);
    assert.deepEqual([changed, member.peerUrls], [true, [newUrl]]);
    assert.equal((await update(0, moving, newUrl, [], /has those peer URLs already/)).changed, false);
    assert.deepEqual((await listed(moving)).peerUrls, [newUrl]);
    await update(5, other, `http://${other.host}:2390`, [], /its peer URL does not answer/);
    const reservation = await cluster.etcdctl(["get", "--prefix", "/quorate/", "--keys-only"], { member: leader });
    assert.equal(reservation.stdout, "");

    await moving.kill();
    await moving.start({ env: { ETCD_LISTEN_PEER_URLS: newUrl, ETCD_INITIAL_ADVERTISE_PEER_URLS: newUrl } });
    await other.kill();
    await until("a write that needs its vote", () => cluster.etcdctl(["put", "key", "value"], { member: moving }));
  });
});
