import assert from "node:assert/strict";
import { parseMetricsPage, quotaOf } from "../../../lib/etcd/metrics-page.ts";
import { covers } from "../../../lib/net/pem.ts";
import { checkExpiry } from "../../../lib/inspect/certificate-checks.ts";
import { checkQuota, checkVersions } from "../../../lib/inspect/cluster-checks.ts";
import { adviceFor } from "../../../lib/inspect/advice.ts";
import { checkData, compareHashes } from "../../../lib/inspect/data-check.ts";
import { holds, mutationsOf } from "../../rig/fuzz.ts";
import { answers, viewOf } from "../../rig/sightings.ts";

const DAY_MS = 86_400_000;

Deno.test("SANs match as they do for a Go client", () => {
  const subjectAltName = "DNS:*.Etcd.test, DNS:10.0.0.9, IP Address:127.0.0.1, IP Address:0:0:0:0:0:0:0:1";
  const hosts = ["127.0.0.1", "::1", "a.etcd.test", "a.b.etcd.test", "etcd.test", "10.0.0.9", "localhost"];
  assert.deepEqual(hosts.filter((host) => covers({ subjectAltName }, host)), hosts.slice(0, 3));
  assert.equal(covers({ subjectAltName: undefined }, "localhost"), false);
});

Deno.test("only the CAs that a chain rests on are reported", () => {
  const made = (subject: string, issuer: string, days: number) => ({
    subject,
    issuer,
    validTo: new Date(days * DAY_MS).toUTCString(),
  });
  const served = [{ member: { id: "a", name: "" }, certificate: made("leaf", "middle", 99) }];
  const reported = (...trusted) =>
    checkExpiry({ served, client: [], trusted }, 0, 30 * DAY_MS).map((f) => f.message).join();
  const middle = made("middle", "root", 99);
  assert.equal(reported(middle, made("root", "root", 99), made("root", "root", 1), made("retired", "retired", -1)), "");
  assert.match(reported(middle, made("root", "root", 30)), /^the CA certificate root expires in 30d/);
  assert.match(reported(made("root", "root", -1)), /root expired at 1969-12-31T00:00:00Z/);
});

Deno.test("hashes blame a minority, and nobody without a majority", () => {
  const hashes = (...values: number[]) =>
    values.map((hash, id) => ({ id: `${id}`, name: "", hash, revision: 5, compactRevision: 2 }));
  const blamed = (list) => compareHashes(list)?.map((finding) => finding.memberId);
  assert.deepEqual(blamed(hashes(1, 1, 1)), []);
  assert.deepEqual(blamed(hashes(2, 1, 1, 3, 1)), ["0", "3"]);
  assert.deepEqual(blamed(hashes(1, 2)), [undefined]);
  assert.equal(blamed([...hashes(1), { ...hashes(2)[0], compactRevision: 3 }]), undefined);
  assert.equal(blamed([...hashes(1), { ...hashes(1)[0], revision: 6 }]), undefined);
});

Deno.test("data that is not hashed is still a finding on a member that is behind, or of unknown size", async () => {
  const outcome = async (revisions: number[], dbSizeInUseBytes: number, withoutStatus = "") => {
    const view = viewOf(...[..."abc"].map((id) => answers(id, { dbSizeInUseBytes })));
    for (const [index, member] of view.members.entries()) {
      const header = { cluster_id: "1", member_id: "1", raft_term: "1", revision: `${revisions[index]}` };
      // It has no call for a hash.
      member.client.rpc = () => ({ kv: { range: () => Promise.resolve({ header, kvs: [], count: "0" }) } });
      if (member.id === withoutStatus) member.status = undefined;
    }
    const options = { advice: adviceFor(), hash: false, signal: new AbortController().signal };
    const { findings, warnings, skipped } = await checkData(view, options);
    return [findings.map(({ memberId, unchecked }) => [memberId, unchecked]), warnings.length, skipped];
  };
  assert.deepEqual(await outcome([9, 9, 9], 1e9), [[], 1, true]);
  assert.deepEqual(await outcome([9, 8, 9], 1e9), [[["b", false]], 1, false]);
  assert.deepEqual(await outcome([9, 9, 9], 100, "c"), [[["c", true]], 0, false]);
});

Deno.test("the cure for a full database depends on how much is waste", () => {
  const remedy = (quota: number | undefined, dbSizeInUseBytes = 100) =>
    checkQuota(viewOf(answers("a", { list: "a", dbSizeInUseBytes })), new Map([["a", quota]]))[0]?.remedy;
  assert.deepEqual([remedy(126), remedy(-1)], [undefined, undefined]);
  assert.match(remedy(125), /compact.*raise/);
  assert.match(remedy(125, 10), /only 10 B is in use/);
  assert.match(remedy(undefined), /--quota/);
});

Deno.test("a release with known faults is one finding", () => {
  const count = (version: string) => checkVersions(viewOf(answers("a", { list: "a", version }))).length;
  assert.deepEqual(["3.5.2", "3.5.32", "3.5.33", "3.7.4"].map(count), [1, 1, 0, 0]);
});

Deno.test("the quota is read from metrics", async () => {
  const text = "# TYPE etcd_server_quota_backend_bytes gauge\netcd_server_quota_backend_bytes 2.147483648e+09\n";
  assert.equal(quotaOf(parseMetricsPage(text)), 2 ** 31);
  await holds(mutationsOf([text]), (mutated) => assert.ok(Number.isFinite(quotaOf(parseMetricsPage(mutated)) ?? 0)));
});
