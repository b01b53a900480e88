// @plan etcd=3.7,3.4 seconds=17 cores=0.5
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { basename, join } from "node:path";
import { knownFaults } from "../../../lib/core/etcd-version.ts";
import { CHECKS } from "../../../lib/inspect/finding.ts";
import { fill } from "../../rig/client.ts";
import { type Cluster, startCluster } from "../../rig/cluster.ts";
import { quorate } from "../../rig/quorate.ts";
import { withRestoreTool } from "../../rig/snapshots.ts";
import { until } from "../../rig/wait.ts";

async function doctor(cluster: Cluster, code: number, ...args: string[]) {
  // A release's known faults would be one more finding in every step.
  const skip = knownFaults(cluster.release.version) ? ["--skip", "versions"] : [];
  const result = await quorate(
    ["doctor", "--json", ...cluster.quorateFlags, ...skip, ...args],
    withRestoreTool(cluster),
  );
  assert.equal(result.code, code, result.stdout + result.stderr);
  const { findings } = result.json();
  for (const finding of findings) assert.ok(finding.remedy, "every finding says what to do");
  return { ...result.json(), checks: findings.map((finding) => finding.check) };
}

Deno.test("doctor on a TLS cluster", async (t) => {
  const flags = ["--strict-reconfig-check=false"];
  await using cluster = await startCluster({ size: 3, tls: true, flags });
  const [odd] = await cluster.followers();

  await t.step("a sound cluster has no findings, even compacted to its latest revision", async () => {
    const { header } = (await cluster.etcdctl(["put", "/precious", "as-it-was-written", "-w", "json"])).json();
    const { passed, skipped } = await doctor(cluster, 0);
    assert.deepEqual([...passed, ...skipped].sort(), CHECKS.toSorted());
    assert.deepEqual(skipped.filter((check) => check !== "versions"), ["backups", "clients", "upgrade"]);
    await cluster.etcdctl(["compact", "--physical", String(header.revision)]);
    await doctor(cluster, 0);
  });

  await t.step("certificates that expire soon", async () => {
    const { cert, key } = await cluster.authority!.issue("brief", { usage: "client", days: 3.5 });
    const { findings } = await doctor(cluster, 3, "--cert", cert, "--key", key);
    assert.match(
      findings.map((finding) => finding.message).join(),
      /^our client certificate expires in 3d1[12]h, at [^,]*$/,
    );
    const all = await doctor(cluster, 3, "--expires-within", "3650d");
    assert.deepEqual(all.checks, Array(8).fill("certificates"), "both ports of three members, the client and the CA");
  });

  await t.step("each member's peer port shows its own certificate", async () => {
    const hosts = [odd.host, "127.0.0.1"];
    const renew = (days) => cluster.authority!.issue(basename(odd.tls!.peer.cert, ".crt"), { hosts, days });
    await renew(1.5);
    const { findings } = await doctor(cluster, 3);
    assert.deepEqual(findings.map(({ check, memberId }) => [check, memberId]), [["certificates", odd.id]]);
    assert.match(findings[0].message, /^the peer certificate of m\d .* expires in 1d1[12]h/);
    const { certificates } = (await quorate(["cert", "list", "--json", ...cluster.quorateFlags])).json();
    const ports = certificates.filter(({ memberId }) => memberId).map(({ memberId, place }) => `${memberId} ${place}`);
    assert.deepEqual(ports.sort(), cluster.members.map(({ id, peerUrl }) => `${id} ${peerUrl}`).sort());
    assert.equal(certificates[0].place, odd.peerUrl);
    await renew(365);
  });

  await t.step("a member that is down is never a pass", async () => {
    await odd.stop();
    const { findings, passed, skipped } = await doctor(cluster, 3);
    const unchecked = findings.filter((finding) => finding.unchecked).map((finding) => finding.check);
    assert.deepEqual(
      unchecked,
      ["certificates", "sans", "versions", "quota", "data"].filter((check) => !skipped.includes(check)),
    );
    assert.deepEqual(passed, [
      "voters",
      "learners",
      "compaction",
      "disk",
      "network",
      "leader",
      "restore-tool",
      "settings",
      "disk-space",
    ]);
    assert.ok(findings.every((finding) => finding.memberId === odd.id));
  });

  await t.step("a certificate without the proxy's address, and a changed byte on disk", async () => {
    const own = await cluster.authority!.issue("narrow", { hosts: [odd.host, "*.etcd.test", "::1"] });
    Deno.copyFileSync(own.cert, odd.tls!.server.cert);
    Deno.copyFileSync(own.key, odd.tls!.server.key);
    const db = join(odd.dataDir, "member/snap/db");
    const changed = Buffer.from(Deno.readFileSync(db)).toString("latin1").replaceAll("as-it-was", "as-it-WAS");
    Deno.writeFileSync(db, Buffer.from(changed, "latin1"));
    await odd.start();
    const { findings, checks } = await doctor(cluster, 3);
    assert.deepEqual([checks, findings.map((finding) => finding.memberId)], [["sans", "data"], [odd.id, odd.id]]);
    assert.match(findings[0].message, /no SAN for 127\.0\.0\.1/);
    const named = await doctor(cluster, 3, "--skip", "data", "--proxy-host", "[::1]:23790,lb.etcd.test");
    assert.deepEqual([named.checks, named.skipped.includes("data")], [["sans", "sans"], true]);
    assert.ok(named.findings.every((finding) => finding.memberId !== odd.id));
  });

  await t.step("two voters, a forgotten learner and a database near its quota", async () => {
    await cluster.removeMember(odd);
    const learner = await cluster.addMember({ learner: true, start: false });
    // Each member's file grows by its own amount, so the quota comes after the data, whose size is the least it can be.
    await fill(cluster, 3_300_000);
    const voters = cluster.members.filter((member) => member !== learner);
    const caughtUp = () =>
      Promise.all(voters.map((member) => until("a quorum read", () => cluster.etcdctl(["get", "any"], { member }))));
    await caughtUp();
    for (const voter of voters) await voter.stop();
    for (const voter of voters) await voter.start({ flags: ["--quota-backend-bytes=4000000"], wait: false });
    await caughtUp();
    const { findings, checks } = await doctor(cluster, 3, "--skip", "members");
    assert.deepEqual(checks, ["voters", "learners", "quota", "quota"]);
    assert.match(findings[1].remedy, new RegExp(`quorate member remove ${learner.id}`));
    assert.match(findings[2].message, /% of its quota of 4 MB/);
  });

  await t.step("with nothing running it still prints its document", async () => {
    await Promise.all(cluster.members.map((member) => member.kill()));
    assert.deepEqual((await doctor(cluster, 4)).passed, ["restore-tool"]);
  });
});
