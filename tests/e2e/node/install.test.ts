// @plan etcd=3.7 seconds=12 cores=0.6
// `etcd install`, against a server of our own that is laid out like etcd's releases.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readdirSync } from "node:fs";
import { mustRun } from "../../rig/process.ts";
import { quorate } from "../../rig/quorate.ts";
import { tempFolder } from "../../rig/temp.ts";
import { ownArchitecture } from "../../../scripts/build/architecture.ts";

Deno.test("etcd install", async (t) => {
  using folder = tempFolder();
  const dir = folder.file("installed");
  const ran = folder.file("ran");
  /** Gives its path and its sum. */
  const release = async (version, { says = version, sums = (line) => line } = {}) => {
    const name = `etcd-v${version}-linux-${ownArchitecture}`;
    for (const program of ["etcd", "etcdctl", "etcdutl", "Documentation/etcd"]) {
      folder.write(
        `work/${name}/${program}`,
        `#!/bin/sh\necho ${version} >> ${ran}; echo 'etcd Version: ${says}'\n`,
        0o4777,
      );
    }
    const path = folder.write(`site/v${version}/${name}.tar.gz`, "");
    await mustRun("tar", ["-czf", path, "-C", folder.file("work"), name]);
    const sha256 = createHash("sha256").update(Deno.readFileSync(path)).digest("hex");
    if (sums) {
      folder.write(`site/v${version}/SHA256SUMS`, sums(`${"0".repeat(64)}  other.zip\n${sha256}  ${name}.tar.gz\n`));
    }
    return { path, sha256 };
  };
  const requests = [];
  await using server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, async ({ url }) => {
    const { pathname } = new URL(url);
    requests.push(pathname);
    if (pathname.startsWith("/releases/")) return Response.redirect(url.replace("/releases/", "/files/"));
    return await Deno.readFile(folder.file(pathname.replace("/files", "site"))).then(
      (bytes) => new Response(bytes),
      () => new Response("", { status: 404 }),
    );
  });
  const mirror = `http://127.0.0.1:${server.addr.port}/releases`;
  const install = async (code, version, from, ...flags) => {
    const result = await quorate(["etcd", "install", version, "--dir", dir, "--from", from, ...flags]);
    assert.equal(result.code, code, result.stderr);
    return code === 0 ? result.stdout : result.stderr;
  };

  await t.step("from a mirror, with its own modes, and a rerun asks for nothing", async () => {
    await release("3.6.1");
    assert.equal(await install(0, "3.6.1", mirror, "--dry-run"), `${dir}/etcd-3.6.1/etcd\n`);
    assert.deepEqual(requests, []);
    await install(6, "3.6.1", `${dir}/missing.tar.gz`, "--dry-run");
    const paths = await Promise.all(["3.6.1", "v3.6.1"].map((version) => install(0, version, mirror)));
    assert.deepEqual(paths, Array(2).fill(`${dir}/etcd-3.6.1/etcd\n`));
    assert.deepEqual(readdirSync(`${dir}/etcd-3.6.1`).sort(), ["etcd", "etcdctl", "etcdutl"]);
    assert.deepEqual(["", "etcd"].map((name) => Deno.statSync(`${dir}/etcd-3.6.1/${name}`).mode & 0o7777), [
      0o755,
      0o755,
    ]);
    requests.length = 0;
    await install(0, "3.6.1", mirror);
    assert.deepEqual(requests, []);
  });

  await t.step("nothing in a folder that others can write is run, or written", async () => {
    const planted = folder.write("shared/etcd-3.6.9/etcd", `#!/bin/sh\necho planted >> ${ran}\n`, 0o755);
    Deno.chmodSync(folder.file("shared"), 0o777);
    for (const version of ["3.6.9", "3.6.1"]) {
      const { code, stderr } = await quorate([
        "etcd",
        "install",
        version,
        "--dir",
        folder.file("shared"),
        "--from",
        mirror,
      ]);
      assert.ok(code === 5 && /another user could choose/.test(stderr), stderr);
    }
    assert.ok(!Deno.readTextFileSync(ran).includes("planted"), planted);
    assert.deepEqual(readdirSync(folder.file("shared")), ["etcd-3.6.9"]);
  });

  await t.step("from a tarball, with its sum given, or beside it as Windows saves that", async () => {
    const alone = await release("3.6.2", { sums: null });
    assert.match(await install(2, "3.6.2", alone.path), /no SHA256SUMS beside the tarball; give --sha256/);
    await install(0, "3.6.2", alone.path, "--sha256", alone.sha256.toUpperCase());
    const { path } = await release("3.6.3", {
      sums: (text) => `\ufeff${text.replaceAll("  ", " *").replaceAll("\n", " \r\n")}`,
    });
    await install(0, "3.6.3", path);
  });

  await t.step("what is wrong is named, and nothing of it is run or left", async () => {
    const damaged = await release("3.7.1");
    Deno.truncateSync(damaged.path, 100);
    assert.match(await install(5, "3.7.1", mirror), /SHA-256 is \w{64}, and not/);
    assert.doesNotMatch(Deno.readTextFileSync(ran), /3\.7\.1/);
    await release("3.7.2", { says: "3.5.0" });
    assert.match(await install(2, "3.7.2", mirror), /holds etcd 3.5.0, and not 3.7.2/);
    assert.match(await install(6, "3.7.9", mirror), /status 404; check the version/);
    assert.match(await install(2, "3.7", mirror), /write all of it/);
    assert.match(await install(2, "3.7.2", "http://mirror.invalid"), /plain HTTP proves nothing/);
    assert.doesNotMatch(await install(2, "3.7.2", "https://me:sesame@127.0.0.1"), /sesame/);
    const page = folder.write("page.tar.gz", "<html>");
    assert.match(
      await install(2, "3.7.3", page, "--sha256", createHash("sha256").update("<html>").digest("hex")),
      /no .tar.gz/,
    );
    assert.deepEqual(readdirSync(dir).sort(), ["etcd-3.6.1", "etcd-3.6.2", "etcd-3.6.3"]);
  });
});
