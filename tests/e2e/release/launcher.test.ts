// @plan etcd=3.7 seconds=45 cores=0.6
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { existsSync, readdirSync } from "node:fs";
import { ownArchitecture } from "../../../scripts/build/architecture.ts";
import { bundle } from "../../../scripts/build/bundle.ts";
import { buildBinary } from "../../../scripts/build/hand-out.ts";
import { tryBinary } from "../../../scripts/build/trial.ts";
import { buildOffline } from "../../../scripts/build/offline.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { run } from "../../rig/process.ts";
import { isOfflineBuild, quorateBinary } from "../../rig/quorate.ts";
import { tempFolder } from "../../rig/temp.ts";

const NOBODY = 65534;

/** The binary under test, unless that came from `deno compile` and has no launcher. */
async function offlineBuild(folder) {
  if (isOfflineBuild()) return folder.write("quorate", await Deno.readFile(quorateBinary()), 0o755);
  await buildOffline(await bundle(folder.file("bundle")), Deno.execPath(), ownArchitecture, folder.file("quorate"));
  return folder.file("quorate");
}

function assertRan(result) {
  assert.equal(result.stderr, "");
  assert.match(result.stdout, /^quorate \d/);
}

function assertRefused(result, message) {
  assert.equal(result.code, 1, result.stderr);
  assert.match(result.stderr, message);
}

Deno.test("the offline build unpacks itself", async (t) => {
  using folder = tempFolder();
  const binary = await offlineBuild(folder);
  const version = (cache, file = binary) => run(file, ["--version"], { env: { QUORATE_CACHE_DIR: cache } });
  const cache = folder.file("a cache's folder");
  const unpacked = () => readdirSync(`${cache}/runtime`).sort();

  await t.step("first runs at the same time all work, and leave one runtime and one program", async () => {
    (await Promise.all([1, 2, 3, 4].map(() => version(cache)))).forEach(assertRan);
    assert.equal(unpacked().length, 2);
    assert.equal(Deno.statSync(`${cache}/runtime`).mode & 0o777, 0o700);
  });

  await t.step("a new version clears out old ones and dead unpackings, and nothing else", async () => {
    const current = unpacked();
    const [old, recent] = ["a".repeat(24), "b".repeat(24)];
    for (const name of [old, recent, "unpack.abcdef", "notes"]) Deno.mkdirSync(`${cache}/runtime/${name}`);
    for (const name of unpacked()) if (name !== recent) Deno.utimeSync(`${cache}/runtime/${name}`, 1e9, 1e9);
    const program = current.map((id) => `${cache}/runtime/${id}/quorate.js`).find(existsSync);
    Deno.removeSync(program);
    assertRan(await version(cache));
    assert.deepEqual(unpacked(), [...current, recent, "notes"].sort());
  });

  await t.step("a piece that has been cleaned away is unpacked again", async () => {
    const piece = unpacked().map((id) => `${cache}/runtime/${id}/7.js`).find(existsSync);
    Deno.removeSync(piece);
    assertRan(await version(cache));
    assert.ok(existsSync(piece));
  });

  await t.step("so is a piece or a runtime that has been cut short, or written over", async () => {
    const damages = [
      ["main.js", (path) => Deno.truncateSync(path, 100)],
      ["quorate.js", (path) => Deno.truncateSync(path, 100_000)],
      ["whole.js", (path) => Deno.writeFileSync(path, Deno.readFileSync(path).fill(0, 500, 600))],
      ["quorate", (path) => Deno.truncateSync(path, 1_000_000)],
    ];
    for (const [name, damage] of damages) {
      const path = unpacked().map((id) => `${cache}/runtime/${id}/${name}`).find(existsSync);
      const before = Buffer.from(Deno.readFileSync(path));
      damage(path);
      assertRan(await version(cache));
      assert.ok(before.equals(Deno.readFileSync(path)), name);
    }
  });

  await t.step("a low limit is raised, or named", async () => {
    const under = (limit) =>
      run("sh", ["-c", `ulimit ${limit}; "$0" --version`, binary], { env: { QUORATE_CACHE_DIR: cache } });
    for (const limit of ["-v 8000000", "-d 100000", "-s 256", "-n 16"]) {
      assertRan(await under(`-S ${limit}`));
      assertRefused(await under(limit), new RegExp(`^error: "ulimit ${limit.replace(" ", '" is ')}`));
    }
    // What the runtime needs depends on the random address that it is given.
    for (let start = 0; start < 60; start++) assertRan(await under("-S -v 8000000"));
  });

  await t.step("it runs from a folder that has been deleted, where no relative path means a file", async () => {
    const script = 'mkdir gone; cd gone; rmdir ../gone; "$0" --version && "$0" snapshot list etc';
    const result = await run("sh", ["-c", script, binary], { cwd: folder.path, env: { QUORATE_CACHE_DIR: cache } });
    assert.match(result.stdout, /^quorate \d/);
    assert.deepEqual([result.code, /current folder has been deleted/.test(result.stderr)], [6, true]);
  });

  await t.step("a folder that others can change is refused, at any depth, even once it is filled", async () => {
    for (const [path, mode] of [[`${cache}/runtime`, 0o1777], [cache, 0o770], [folder.path, 0o707]]) {
      Deno.chmodSync(path, mode);
      assertRefused(await version(cache), /QUORATE_CACHE_DIR.*no other user can change/);
      Deno.chmodSync(path, 0o700);
    }
    assertRefused(await version("relative"), /absolute path/);
    assertRan(await version(cache));
  });

  await t.step("a file that is cut or damaged says so, and leaves nothing to be run later", async () => {
    const bytes = await Deno.readFile(binary);
    const flipped = bytes.with(1_000_000, ~bytes[1_000_000]).subarray(0, 2_000_000);
    for (const content of [bytes.subarray(0, 10_000), flipped]) {
      assertRefused(await version(folder.file("empty"), folder.write("cut", content, 0o755)), /damaged or cut short/);
      assert.deepEqual(readdirSync(folder.file("empty/runtime")), []);
    }
    for (const length of [400, 1000, 3000]) {
      const result = await version(cache, folder.write("cut", bytes.subarray(0, length), 0o755));
      assert.notEqual(result.code, 0);
    }
  });
});

namespaceTest("the offline build finds a safe place, or says what to set", async (t) => {
  using folder = tempFolder();
  const binary = await offlineBuild(folder);
  /** Runs a script with empty folders of its own for /var/tmp and /tmp, and the binary at /mnt/quorate. */
  const withPrivateTmp = (options, script) =>
    run("unshare", [
      "--mount",
      "sh",
      "-ec",
      [
        `mount -t tmpfs -o mode=755 none /mnt; cp "$0" /mnt/quorate; cd /`,
        `mount -t tmpfs -o ${options} none /var/tmp; mount -t tmpfs -o ${options} none /tmp`,
        script,
      ].join("\n"),
      binary,
    ], { env: { HOME: undefined } });
  const asNobody = `setpriv --reuid=${NOBODY} --regid=${NOBODY} --clear-groups`;

  await t.step("a user with no home folder", async () => {
    assertRan(await withPrivateTmp("exec", `HOME=/nonexistent ${asNobody} /mnt/quorate --version`));
  });

  await t.step("nothing both writable and executable", async () => {
    assertRefused(await withPrivateTmp("noexec", `${asNobody} /mnt/quorate --version`), /set QUORATE_CACHE_DIR/);
  });

  await t.step("a full disk is not taken for a damaged file", async () => {
    const script = "QUORATE_CACHE_DIR=/tmp /mnt/quorate --version";
    assertRefused(await withPrivateTmp("size=1m", script), /150 MB free/);
  });

  await t.step("root passes over another user's folders", async () => {
    const script = [
      `${asNobody} mkdir -p /var/tmp/quorate-0 /tmp/home`,
      "mkdir /mnt/home; ln -s /tmp/home /mnt/home/.cache",
      "HOME=/mnt/home /mnt/quorate --version",
      `test -n "$(ls /tmp/quorate-0)"; test -z "$(find /var/tmp /tmp/home -type f)"`,
    ];
    const result = await withPrivateTmp("exec", script.join("\n"));
    assertRan(result);
    assert.equal(result.code, 0);
  });
});

Deno.test("a compiled file that does not work is not handed out", async (t) => {
  using folder = tempFolder();
  const [bundlePath, output] = [await bundle(folder.file("bundle")), folder.file("quorate")];
  const working = quorateBinary();
  const failing = (word) =>
    `#!/bin/sh\n[ "$1" != ${word} ] || { echo 'panic: broken' >&2; exit 101; }\nexec ${working} "$@"\n`;
  const request = (script) => ({
    ...{ bundlePath, output, architecture: ownArchitecture, runtime: () => Deno.execPath() },
    compile: (_bundle, _architecture, path) => Deno.writeTextFile(path, script, { mode: 0o755 }),
  });
  await t.step("one that works is", async () => {
    assert.equal(await buildBinary(request(failing("nothing"))), undefined);
    assert.equal(Deno.readTextFileSync(output), failing("nothing"));
  });
  await t.step("each of the three trials notices", async () => {
    const broken = { etcd: /child process: panic/, member: /over TLS: panic/, proxy: /relay a call: panic/ };
    for (const [word, why] of Object.entries(broken)) {
      await assert.rejects(tryBinary(folder.write("broken", failing(word), 0o755)), why);
    }
  });
  await t.step("the build falls back, and says why", async () => {
    assert.match(await buildBinary(request("#!/bin/sh\nexit 0\n")), /cannot run a child process/);
    assertRan(await run(output, ["--version"], { env: { QUORATE_CACHE_DIR: folder.file("cache") } }));
    assert.ok(!existsSync(`${output}.new`));
  });
});
