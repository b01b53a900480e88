// @plan etcd=3.7 seconds=42 cores=0.35
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { createServer, type IncomingMessage, request } from "node:http";
import { freePort } from "../../rig/addresses.ts";
import { fill } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { spawnQuorate } from "../../rig/quorate.ts";
import { S3_KEYS, startS3 } from "../../rig/s3.ts";
import { snapshot, withRestoreTool } from "../../rig/snapshots.ts";
import { tempFolder } from "../../rig/temp.ts";

type Fault = number | "hang" | "lose reply" | "cut reply" | "error in a 200" | undefined;

/** Stands between quorate and the real server. It takes proxied requests too, and records what it sees. */
function faultyFront(target: string) {
  const port = freePort();
  const front = {
    url: `http://127.0.0.1:${port}`,
    seen: [] as string[],
    fault: (_line: string): Fault => undefined,
    /** Answers a request in place of the server. */
    answer: (_url: URL): Promise<string> | undefined => undefined,
    [Symbol.dispose]: () => void server.close().closeAllConnections(),
  };
  const server = createServer((incoming: IncomingMessage, outgoing) => {
    const { method, headers } = incoming;
    const line = `${method} ${incoming.url}`;
    front.seen.push(line);
    const [fault, answer] = [front.fault(line), front.answer(new URL(incoming.url!, front.url))];
    if (answer) return void answer.then((text) => outgoing.end(text));
    if (fault === "hang") return;
    if (fault === "error in a 200") {
      return void incoming.resume().on("end", () => outgoing.end(" \n<Error><Code>InternalError</Code></Error>"));
    }
    if (typeof fault === "number") return void incoming.resume().on("end", () => outgoing.writeHead(fault).end());
    incoming.pipe(request(target + incoming.url!.replace(/^http:\/\/[^/]+/, ""), { method, headers }, (reply) => {
      if (fault === "lose reply") return void reply.resume().on("end", () => outgoing.destroy());
      outgoing.writeHead(reply.statusCode!, reply.headers);
      if (fault !== "cut reply") return void reply.pipe(outgoing);
      reply.once("data", (chunk) => outgoing.write(chunk, () => outgoing.destroy()));
    })).on("error", () => outgoing.destroy());
  }).listen(port, "127.0.0.1");
  return front;
}

Deno.test("snapshots in a real S3 server", async (t) => {
  await using s3 = await startS3();
  await using cluster = await startCluster({ size: 1, noFsync: true });
  using folder = tempFolder();
  using front = faultyFront(s3.url);
  const temp = folder.file("temp");
  Deno.mkdirSync(temp);
  const env = {
    ...s3.env,
    ...withRestoreTool(cluster).env,
    AWS_ENDPOINT_URL: front.url,
    AWS_SHARED_CREDENTIALS_FILE: folder.file(".aws/credentials"),
    TMPDIR: temp,
    AWS_CONFIG_FILE: folder.file(".aws/config"),
  };
  const here = [...cluster.quorateFlags, "--node-name", "n1"];
  const run = async (args: string[], code = 0, changes = {}) =>
    (await snapshot(args, code, { env: { ...env, ...changes } })).json();
  const keys = async (prefix: string) =>
    [...(await s3.request("GET", `backups?list-type=2&prefix=${prefix}/`)).matchAll(/<Key>(.*?)<\/Key>/g)].map((
      match,
    ) => match[1]);
  const failOnce = (...faults: [RegExp, Fault][]) => {
    front.fault = (line) => {
      const index = faults.findIndex(([pattern]) => pattern.test(line));
      return index < 0 ? undefined : faults.splice(index, 1)[0][1];
    };
    return faults;
  };

  await t.step("TLS with a private CA, a credentials file, and a prefix of odd characters", async () => {
    const odd = "s3://backups/a b+c&d/ü%20(1)";
    folder.write(
      ".aws/credentials",
      `\ufeff[default]\r\n[ops]\r\naws_access_key_id = ${S3_KEYS.accessKeyId}\r\naws_secret_access_key=${S3_KEYS.secretAccessKey} \r\n`,
    );
    const fromFile = { AWS_ACCESS_KEY_ID: undefined, AWS_SECRET_ACCESS_KEY: undefined, AWS_PROFILE: "ops" };
    const save = ["save", odd, ...here, "--compress", "--s3-endpoint", s3.httpsUrl];
    assert.match((await run(save, 7, fromFile)).error.message, /--s3-cacert/);
    await run([...save, "--dry-run"], 0, { ...fromFile, SSL_CERT_FILE: s3.ca });
    const { place } = await run([...save, "--s3-cacert", s3.ca], 0, fromFile);
    const k3s = ["--preset", "k3s", "--preset-dir", folder.file("k3s"), "--s3-endpoint", s3.httpsUrl];
    const { snapshot: found, steps } = await run(["restore", "--latest", odd, ...k3s], 0, { AWS_CA_BUNDLE: s3.ca });
    assert.equal(found.place, place);
    assert.ok(steps[2].commands[0].includes(` --etcd-s3-endpoint-ca=${s3.ca} `));
  });

  await t.step("wrong keys, no keys and no bucket are told apart", async () => {
    await run(["save", "s3://backups", ...here, "--dry-run"], 7, { AWS_SECRET_ACCESS_KEY: "wrong" });
    await run(["list", "s3://backups"], 2, { AWS_ACCESS_KEY_ID: undefined, AWS_SECRET_ACCESS_KEY: undefined });
    assert.match((await run(["list", "s3://absent"], 6)).error.message, /create the bucket/);
  });

  await t.step("--s3-proxy is used, and the usual proxy variables are not", async () => {
    const direct = ["list", "s3://backups/none", "--s3-endpoint", s3.url];
    front.seen.length = 0;
    await run(direct, 0, { HTTP_PROXY: front.url, http_proxy: front.url });
    assert.equal(front.seen.length, 0);
    await run([...direct, "--s3-proxy", front.url]);
    assert.ok(front.seen[0].startsWith(`GET ${s3.url}/backups/`));
  });

  await fill(cluster, 11_000_000);

  await t.step("a multipart upload and a download outlast errors and lost replies", async () => {
    const pending = failOnce(
      [/^PUT .*\.json/, "lose reply"],
      [/partNumber=1/, 503],
      [/partNumber=2/, "lose reply"],
      [/^POST .*uploadId/, "error in a 200"],
      [/^POST .*uploadId/, "lose reply"],
      [/^GET \/backups\/big\/quorate/, "cut reply"],
    );
    const saved = await run(["save", "s3://backups/big/", ...here]);
    const restored = await run(["restore", saved.place, "--data-dir", folder.file("data")]);
    assert.deepEqual([pending, restored.snapshot.sha256], [[], saved.sha256]);
    assert.deepEqual((await keys("big")).sort(), [`big/.${saved.name}.json`, `big/${saved.name}`]);
  });

  await t.step("a failed or stopped upload leaves no object and no parts, and prunes nothing", async () => {
    const before = await keys("big");
    const save = ["save", "s3://backups/big", ...here, "--keep", "1"];
    failOnce([/partNumber=2/, 403]);
    await run(save, 7);
    const pending = failOnce([/partNumber=2/, "hang"]);
    await using child = spawnQuorate(["snapshot", ...save], { env });
    await child.waitFor("the second part", () => pending.length === 0);
    assert.equal((await child.stop()).code, 143);
    assert.deepEqual(await keys("big"), before);
    assert.doesNotMatch(await s3.request("GET", "backups?uploads"), /<Upload>/);
    failOnce([/partNumber=1/, 403], [/^DELETE .*uploadId/, 403]);
    await run(save, 7);
    assert.deepEqual(await keys("big"), before);
    assert.deepEqual(readdirSync(temp), []);
  });

  await t.step("listing, pruning and reconciling see past the first page, and stop if a page fails", async () => {
    const first = await run(["save", "s3://backups/paged", ...here]);
    for (let batch = 0; batch < 21; batch++) {
      await Promise.all(
        Array.from(
          { length: 50 },
          (_, index) => s3.request("PUT", `backups/paged/etcd-snapshot-k3s-${1_700_000_000 + batch * 50 + index}`, ""),
        ),
      );
    }
    front.seen.length = 0;
    const { snapshots } = await run(["list", "s3://backups/paged"]);
    assert.deepEqual([snapshots.length, snapshots[0].place], [1051, first.place]);
    assert.ok(front.seen.some((line) => line.includes("continuation-token")));

    failOnce([/continuation-token/, 403]);
    await run(["reconcile", "s3://backups/paged", ...here], 7);
    const catalogued = async () =>
      (await run(["list", ...cluster.quorateFlags])).snapshots.map((s: { place: string }) => s.place)
        .filter((place: string) => place.includes("/paged/"));
    assert.deepEqual(await catalogued(), [first.place]);
    const second = await run(["save", "s3://backups/paged", ...here, "--keep", "1"]);
    assert.deepEqual([second.pruned, await catalogued()], [[first.place], [second.place]]);
    assert.equal((await run(["list", "s3://backups/paged"])).snapshots.length, 1051);
  });

  await t.step("a server that knows only version 1 of the listing is read to the end", async () => {
    front.answer = ({ searchParams }) => {
      searchParams.delete("list-type");
      return searchParams.has("prefix") ? s3.request("GET", `backups?${searchParams}`) : undefined;
    };
    front.seen.length = 0;
    assert.equal((await run(["list", "s3://backups/paged"])).snapshots.length, 1051);
    assert.ok(front.seen.some((line) => line.includes("marker=")));
  });
});
