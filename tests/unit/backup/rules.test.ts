import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import * as fc from "fast-check";
import { parseNamePart } from "../../../lib/backup/format/names.ts";
import { SNAPSHOT_FORMAT } from "../../../lib/backup/format/record.ts";
import { chooseLatest } from "../../../lib/backup/latest.ts";
import { inspectDataFolder, Staging } from "../../../lib/backup/restore/data-folder.ts";
import {
  derivedClusterId,
  membersToRestore,
  parseInitialCluster,
  planRestore,
  refuseDoubtfulLearners,
} from "../../../lib/backup/restore/plan.ts";
import { locationPrefix } from "../../../lib/backup/save/catalog.ts";
import { chooseDonor } from "../../../lib/backup/save/download.ts";
import { inSeries, signOfWipe, surplus } from "../../../lib/backup/series.ts";
import { parseLocation, parsePlace } from "../../../lib/backup/store/location.ts";
import { parseSections } from "../../../lib/backup/store/aws-profile.ts";
import { loadS3Settings } from "../../../lib/backup/store/s3-settings.ts";
import { parseListing } from "../../../lib/backup/store/s3-xml.ts";
import { QuorateError } from "../../../lib/core/errors.ts";
import { nextSaveMs, parseSchedule, reconcileDelayMs } from "../../../lib/workflows/schedule.ts";
import { tempFolder } from "../../rig/temp.ts";

const VERSION_1 = `{"version":1,"name":"quorate-n1-1700000000","base":"quorate","node":"n1",
"createdAt":"2023-11-14T22:13:20.000Z","clusterId":"cdf818194e3a8c32","memberId":"8e9e05c52164694d","etcdVersion":"3.5.30",
"members":[{"id":"8e9e05c52164694d","name":"m1","peerUrls":["http://localhost:2380"],"clientUrls":[],"learner":false}],
"revision":42,"size":20512,"sha256":"${"ab".repeat(32)}","compressed":false,"place":"/b/quorate-n1-1700000000"}`;
const LISTING = `<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>a&amp;b</NextContinuationToken>
<Contents><Key>p/&lt;&#252;&#x41;</Key><Size>5</Size><LastModified>2023-11-14T22:13:20Z</LastModified></Contents></ListBucketResult>`;
const read = (text: string) => SNAPSHOT_FORMAT.decode(new TextEncoder().encode(text));
const RECORD = read(VERSION_1);
const NOW = 100;

function found(createdMs: number, revision: number, changes = {}) {
  const name = `s${createdMs}`;
  return { name, place: name, size: 1, createdMs, record: { ...RECORD, name, revision, ...changes } };
}

Deno.test("version 1 of each stored format opens", async () => {
  assert.deepEqual([RECORD.revision, RECORD.members[0].name], [42, "m1"]);
  assert.deepEqual(read(`\ufeff${VERSION_1.replaceAll("\n", "\r\n")}`), RECORD);
  assert.throws(() => read('{"version":2}'), /needs a newer quorate/);
  assert.equal(locationPrefix({ location: "/b" }, "n1"), "/quorate/v1/snapshots/local/n1/9812b0b9d61e09b9/");

  using folder = tempFolder();
  Deno.utimeSync(folder.write("member/snap/db", "12345"), 1_700_000_000, 1_700_000_000);
  folder.write(
    "member/quorate-restore.json",
    '{"version":1,"restoredFrom":"x","database":"5 2023-11-14T22:13:20.000Z"}',
  );
  assert.deepEqual(await inspectDataFolder(folder.path), { restoredFrom: "x" });
  folder.write("member/snap/db", "54321");
  await assert.rejects(inspectDataFolder(folder.path), /never overwrites/);
});

Deno.test("retention keeps the newest, the good one and everyone else's", async () => {
  const files = fc.uniqueArray(
    fc.tuple(fc.nat(99), fc.constantFrom({}, {}, { node: "n2" }, { clusterId: "1" }, { base: "b" })),
    {
      selector: ([time]) => time,
    },
  );
  await fc.assert(
    fc.property(files, fc.integer({ min: 1, max: 4 }), fc.nat(99), (list, keep, good) => {
      const own = list.filter(([, changes]) => Object.keys(changes).length === 0).map(([time]) => time);
      const expected = own.filter((time) => time !== good && own.filter((other) => other > time).length >= keep);
      const series = inSeries(list.map(([time, changes]) => found(time, time, changes)), RECORD, NOW);
      assert.deepEqual(surplus(series, keep, `s${good}`).map((file) => file.createdMs), expected.sort((a, b) => a - b));
      assert.equal(signOfWipe(series, NOW), undefined);
    }),
    { seed: 1, numRuns: 500 },
  );
});

Deno.test("--latest doubts a wipe and a mix of clusters, but not another node's clock", () => {
  assert.match(chooseLatest([found(3, 9), found(2, 8), found(1, 500)], "/b", undefined, NOW).doubt!, /wiped/);
  assert.equal(chooseLatest([found(2, 9), found(1, 10, { node: "n2" })], "/b", undefined, NOW).doubt, undefined);
  const mixed = [found(2, 1, { clusterId: "1" }), found(1, 9)];
  assert.match(chooseLatest(mixed, "/b", undefined, NOW).doubt!, /--cluster-id/);
  assert.deepEqual(chooseLatest(mixed, "/b", RECORD.clusterId, NOW), { name: "s1", doubt: undefined });
});

Deno.test("a date in the future gives way to the revision", () => {
  const revisions = (...files) => inSeries(files, RECORD, NOW).map(({ record }) => record.revision);
  assert.deepEqual(revisions(found(900, 2), found(1, 1), found(2, 3)), [3, 2, 1], "a clock was ahead");
  assert.deepEqual(revisions(found(901, 1), found(902, 2), found(1, 3)), [3, 2, 1], "the clock is behind");
  const wiped = inSeries([found(900, 500), found(1, 2)], RECORD, NOW);
  assert.match(signOfWipe(wiped, NOW), /s900, which is dated in the future, has 500/);
  assert.match(chooseLatest([found(900, 1), found(1, 2)], "/b", undefined, NOW).doubt, /s900 is dated .* future/);
  assert.equal(chooseLatest([found(902, 2), found(901, 1)], "/b", undefined, NOW).doubt, undefined);
});

Deno.test("every node plans the same cluster, without learners", () => {
  assert.equal(derivedClusterId(RECORD.members, "etcd-cluster"), "cdf818194e3a8c32");
  const peer = (name: string, host: number, learner = false) => ({
    name,
    peerUrls: [`https://10.0.0.${host}:2380`],
    learner,
  });
  const listed = membersToRestore([peer("b", 2), peer("a", 1), peer("c", 3, true), peer("", 4)], {});
  const plan = (wishes: object, local?: string, sha256 = RECORD.sha256) => planRestore(listed, wishes, local, sha256);
  assert.equal(plan({}, "b").initialCluster, "a=https://10.0.0.1:2380,b=https://10.0.0.2:2380");
  assert.equal(plan({}, "b").clusterId, plan({ name: "a" }).clusterId);
  assert.notEqual(plan({}, "b").clusterId, plan({}, "b", "cd".repeat(32)).clusterId);
  assert.equal(plan({ peerUrls: ["https://10.0.0.2:2380"] }).self.name, "b");
  assert.match(
    plan({ name: "a", peerUrls: ["https://10.0.0.9:2380"] }).initialCluster,
    /^a=https:\/\/10.0.0.9:2380,b=/,
  );
  assert.throws(() => plan({}), /give --name, one of a, b/);
  assert.throws(() => plan({ name: "x", peerUrls: ["https://10.0.0.9:2380"] }), /give --initial-cluster/);
  assert.throws(() => plan({ name: "a", peerUrls: ["https://10.0.0.2:2380"] }), /same name or peer URL/);
  assert.throws(() => parseInitialCluster("a=10.0.0.1"), /not a peer URL/);
});

Deno.test("a learner in a snapshot's own list needs the operator's word", () => {
  const [a, b] = ["a", "b"].map((name) => ({ name, peerUrls: [`http://${name}:2380`] }));
  refuseDoubtfulLearners([a, b, { name: "", peerUrls: ["http://c:2380"], learner: true }]);
  assert.throws(
    () => refuseDoubtfulLearners([a, { ...b, learner: true }]),
    /calls b a learner.*a=http:\/\/a:2380,b=http/,
  );
});

Deno.test("the donor is up, sound and untried, and not the leader if another will do", () => {
  const member = (id: string, up: boolean, raftAppliedIndex: number) => ({
    id,
    up,
    client: {},
    direct: true,
    status: { raftAppliedIndex },
  });
  const members = [member("a", true, 7), member("b", true, 5), member("c", false, 9)];
  const choose = (changes: object, failed: string[] = []) =>
    chooseDonor({ quorum: true, leaderId: "a", alarms: [], members, ...changes } as never, failed)?.id;
  assert.equal(choose({}), "b");
  assert.equal(choose({}, ["b"]), "a");
  assert.equal(choose({ alarms: [{ type: "CORRUPT", memberId: "b" }] }), "a");
  assert.equal(choose({ quorum: false }), "c");
});

Deno.test("schedules have bounded jitter", () => {
  const tenMinutes = parseSchedule("*/10 * * * *");
  assert.deepEqual([0, 1].map((random) => nextSaveMs(tenMinutes, 1, random)), [600_000, 605_000]);
  assert.equal(nextSaveMs(parseSchedule("* * * * * *"), 1, 1), 1100);
  assert.deepEqual([reconcileDelayMs(0, 0), reconcileDelayMs(0, 1), reconcileDelayMs(1, 0)], [600_000, 630_000, 100]);
  for (const text of ["", "0 0 30 2 *", "2030-01-01T00:00:00", "61 * * * *"]) {
    assert.throws(() => parseSchedule(text), /not a schedule/, text);
  }
});

Deno.test("locations have one spelling", () => {
  assert.deepEqual(parseLocation("S3://bucket//a/b/"), { bucket: "bucket", prefix: "a/b" });
  assert.deepEqual(parsePlace("file:///b/x.zip"), { location: { folder: "/b" }, name: "x.zip" });
  for (const text of ["", "s3:/b", "gs://b", "s3://b1/../x", "s3://key:secret@host/b"]) {
    assert.throws(
      () => parseLocation(text),
      (error: Error) => /not a location/.test(error.message) && !/secret/.test(error.message),
    );
  }
});

Deno.test("S3's settings: a flag, then a variable, then the profile", async () => {
  using home = tempFolder();
  home.write(
    ".aws/config",
    "[profile ops]\nregion = eu-west-1 # Dublin\n[profile lab]\nendpoint_url=http://lab:9000\n",
  );
  home.write(".aws/credentials", "[ops]\naws_access_key_id=A\naws_secret_access_key=B\naws_session_token=C==\n");
  const keys = { AWS_ACCESS_KEY_ID: "X", AWS_SECRET_ACCESS_KEY: "Y" };
  const load = (bucket: string, flags: object, env: object) =>
    loadS3Settings(bucket, flags, { HOME: home.path, AWS_PROFILE: "ops", ...env });
  const cases: [string, object, object, string][] = [
    ["abc", {}, {}, "https://abc.s3.eu-west-1.amazonaws.com"],
    ["a.b", {}, { AWS_REGION: "us-west-2" }, "https://s3.us-west-2.amazonaws.com/a.b"],
    ["abc", {}, { ...keys, AWS_PROFILE: "lab" }, "http://lab:9000/abc"],
    ["abc", { s3Endpoint: "one:9000", s3Addressing: "virtual" }, { AWS_ENDPOINT_URL: "two" }, "https://abc.one:9000"],
  ];
  for (const [bucket, flags, env, url] of cases) assert.equal((await load(bucket, flags, env)).bucketUrl, url);
  assert.equal((await load("abc", {}, {})).credentials.sessionToken, "C==");
  assert.equal((await load("abc", {}, keys)).credentials.sessionToken, undefined);
  await assert.rejects(load("abc", {}, { AWS_ACCESS_KEY_ID: "X" }), /no S3 credentials/);
});

Deno.test("AWS's config file is read as AWS's tools read it", async () => {
  using home = tempFolder();
  const env = { HOME: home.path, AWS_CONFIG_FILE: "~/config", AWS_ACCESS_KEY_ID: "X", AWS_SECRET_ACCESS_KEY: "Y" };
  const load = (text, more = {}) => (home.write("config", text), loadS3Settings("abc", {}, { ...env, ...more }));
  const [s3, other] = ["endpoint_url = http://s3", "endpoint_url = http://other"];
  const cases = [
    [`[default]\n${other}\nservices = lab\n[services lab]\ns3 =\n  ${s3}\nsts =\n  ${other}\n`, "http://s3/abc"],
    [`[default]\n${s3}\nec2 =\n  ${other}\n`, "http://s3/abc"],
    [`[default]\ns3 =\n\taddressing_style = virtual\n${s3}\n`, "http://abc.s3"],
    [`[profile  default]\n  output =\n  ${s3}\n`, "http://s3/abc"],
    [`[default]\n${other}\nignore_configured_endpoint_urls = true\n`, "https://abc.s3.us-east-1.amazonaws.com"],
  ];
  for (const [text, url] of cases) assert.equal((await load(text)).bucketUrl, url, text);
  await assert.rejects(load("[default]\nservices = lab\n"), /names the services "lab"/);
  await assert.rejects(load(`[profile lab]\n${s3}\n`, { AWS_PROFILE: "lba" }), /no profile "lba"/);
});

Deno.test("no part of a key in a refused URL is repeated", async () => {
  const env = { HOME: "/nonexistent", AWS_ACCESS_KEY_ID: "X", AWS_SECRET_ACCESS_KEY: "Y" };
  const discreet = (error: Error) => error instanceof QuorateError && !/hush/.test(error.message);
  for (const rest of ["id:hush/hush@host", "id:12/hush@host", "host/?X-Amz-Signature=hush"]) {
    for (const s3Endpoint of [rest, `https://${rest}`]) {
      await assert.rejects(loadS3Settings("abc", { s3Endpoint }, env), discreet);
    }
    for (const scheme of ["https://", "s3:", "s3:/"]) assert.throws(() => parseLocation(scheme + rest), discreet);
  }
  for (const s3Proxy of ["id:hush@host:3128", "http://id:hush@host:3128"]) {
    await assert.rejects(loadS3Settings("abc", { s3Proxy }, env), discreet);
  }
});

Deno.test("a restore clears a killed one's staging folder, but not a running one's", async () => {
  using folder = tempFolder();
  const left = folder.write(".quorate-restore-killed/data/db", "");
  {
    await using running = await Staging.create(folder.path);
    await assert.rejects(Staging.create(folder.path), /another restore/);
    assert.deepEqual([existsSync(left), existsSync(running.path)], [false, true]);
  }
  await using _next = await Staging.create(folder.path);
});

Deno.test("only a whole listing is one", () => {
  const objects = [{ key: "p/<üA", size: 5, modifiedMs: 1.7e12 }];
  assert.deepEqual(parseListing(LISTING), { objects, next: { "continuation-token": "a&b" } });
  const older = (tag) => LISTING.replaceAll("NextContinuationToken", tag);
  assert.deepEqual(parseListing(older("NextMarker")).next, { marker: "a&b" });
  assert.deepEqual(parseListing(older("Prefix")).next, { marker: "p/<üA" });
  for (
    const text of [
      "",
      "<html>ok</html>",
      LISTING.slice(0, -5),
      older("Prefix").replaceAll("Contents", "Other"),
    ]
  ) {
    assert.throws(() => parseListing(text), /not a whole S3 listing/);
  }
});

Deno.test("the parsers throw only our own errors", async () => {
  const samples: [(text: string) => unknown, string][] = [
    [read, VERSION_1],
    [parseListing, LISTING],
    [parseSections, "[default]\naws_access_key_id = A ; note\n"],
    [parsePlace, "s3://bucket/prefix/name"],
    [parseInitialCluster, "a=https://10.0.0.1:2380,b=http://[::1]:2380"],
    [parseSchedule, "0 */12 1-5 * MON"],
    [parseNamePart, "etcd-snapshot"],
  ];
  for (const [parse, sample] of samples) {
    const inserted = fc.oneof(fc.string({ unit: "binary" }), fc.string(), fc.json());
    await fc.assert(
      fc.property(fc.nat(sample.length), fc.nat(12), inserted, (at, length, text) => {
        try {
          parse(sample.slice(0, at) + text + sample.slice(at + length));
        } catch (error) {
          if (!(error instanceof QuorateError)) throw error;
        }
      }),
      { seed: 1, numRuns: 500 },
    );
  }
});
