// @plan etcd=3.7 seconds=103 cores=0.8
import assert from "node:assert/strict";
import { existsSync, readdirSync } from "node:fs";
import { resolve } from "node:path";
import manifest from "../../../deno.json" with { type: "json" };
import { arm64Emulator } from "../../../scripts/tools/emulator.ts";
import { repositoryRoot, toolsFolder } from "../../../scripts/tools/store.ts";
import { tool } from "../../../scripts/tools/tool.ts";
import { startCluster } from "../../rig/cluster.ts";
import { assertProxies, assertRunsNode } from "../../rig/installed.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { mustRun } from "../../rig/process.ts";
import { tempFolder } from "../../rig/temp.ts";

const { version } = manifest;
const NOBODY = 65534;
const buildEnv = { QUORATE_TEST_TOOLS: toolsFolder, DENO_DIR: Deno.env.get("DENO_DIR") };
const task = (cwd, ...args) => mustRun(Deno.execPath(), ["task", ...args], { cwd, env: buildEnv, timeoutMs: 300_000 });

async function unpackTarball(path, prefix) {
  await Deno.mkdir(prefix, { recursive: true });
  await mustRun("tar", ["-xzf", path, "-C", prefix, "--strip-components=1", "--no-overwrite-dir"]);
}

/** systemd-analyze looks for the program on this machine, so it is shown where the private root has it. */
async function assertUnitsAreValid(root, prefix, folder) {
  for (const [name, command] of [["quorate.service", "proxy"], ["quorate-node.service", "node run"]]) {
    const text = Deno.readTextFileSync(`${root}${prefix}/lib/systemd/system/${name}`);
    assert.ok(text.includes(`\nExecStart=${prefix}/bin/quorate ${command}`), text);
    const unit = folder.write(name, text.replace("ExecStart=", `ExecStart=${root}`));
    assert.doesNotMatch((await mustRun("systemd-analyze", ["verify", "--man=no", unit])).stderr, /quorate/);
  }
}

/** arm64 programs run under qemu, by a rule that only this command's own user namespace has. */
function emulated({ qemu }) {
  const magic = String.raw`\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00`;
  const mask = String.raw`\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff`;
  const script = 'mount -t binfmt_misc none /mnt && printf %s "$0" > /mnt/register && exec "$@"';
  return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, `:arm64:M::${magic}:${mask}:${qemu}:F`];
}

namespaceTest("the packages install and proxy", async (t) => {
  await using cluster = await startCluster({ size: 1, tls: true });
  using folder = tempFolder();
  Deno.chmodSync(folder.path, 0o711);
  const packages = resolve(Deno.env.get("QUORATE_PACKAGES") ?? folder.file("packages"));
  if (!existsSync(packages)) await task(repositoryRoot, "package", "--output", packages);
  const root = folder.file("root");
  const deb = `${packages}/quorate_${version}_amd64.deb`;
  const tarball = (architecture) => `${packages}/quorate-${version}-linux-${architecture}.tar.gz`;
  const privately = [`--root=${root}`, "--force-script-chrootless", "--force-depends", "--log=/dev/null"];
  const dpkg = (...args) => mustRun("dpkg", [...privately, "--path-include=*", ...args]);

  await t.step("the checksums cover all four", async () => {
    const { stdout } = await mustRun("sha256sum", ["--check", "SHA256SUMS"], { cwd: packages });
    assert.equal(stdout.match(/: OK$/gm).length, 4);
  });

  await t.step("the .deb makes its user, and enables nothing", async () => {
    folder.write("root/var/lib/dpkg/status", "");
    await dpkg("--install", deb);
    assert.equal((await dpkg("--verify", "quorate")).stdout, "");
    assert.match(Deno.readTextFileSync(`${root}/etc/passwd`), /^quorate:x:[1-9]/m);
    assert.ok(!existsSync(`${root}/etc/systemd`));
    assert.doesNotMatch((await mustRun("dpkg-deb", ["--contents", deb])).stdout, /^(?!\Srw.r-.r-. root\/root)./m);
    await assertUnitsAreValid(root, "/usr", folder);
  });

  await t.step("it has unpacked the program where the service will look, as the service's user", () => {
    const uid = Number(Deno.readTextFileSync(`${root}/etc/passwd`).match(/^quorate:x:(\d+)/m)[1]);
    const runtime = `${root}/var/cache/quorate/runtime`;
    const program = readdirSync(runtime, { recursive: true }).find((path) => path.endsWith("/quorate.js"));
    assert.equal(Deno.statSync(`${runtime}/${program}`).uid, uid);
  });

  await t.step("it has completions, and a man page that formats cleanly", async () => {
    const share = `${root}/usr/share`;
    const complete = `. "$0"; complete -p quorate`;
    await mustRun("bash", ["-c", complete, `${share}/bash-completion/completions/quorate`]);
    assert.match(Deno.readTextFileSync(`${share}/zsh/vendor-completions/_quorate`), /^#compdef quorate/);
    assert.match(Deno.readTextFileSync(`${share}/fish/vendor_completions.d/quorate.fish`), /^complete /m);
    const format = 'gzip -dc "$0" | groff -man -ww -Tutf8 -P-cbou -rLL=400n';
    const page = await mustRun("sh", ["-c", format, `${share}/man/man1/quorate.1.gz`]);
    assert.equal(page.stderr, "");
    const help = (await mustRun(`${root}/usr/bin/quorate`, ["proxy", "--help"])).stdout;
    const examples = help.split(/^Examples?:\n/m)[1].trim().split(/\n\s*/);
    for (const text of [...help.match(/(?<=^ +)--[a-z-]+/gm), ...examples]) assert.ok(page.stdout.includes(text), text);
    for (const name of Deno.readTextFileSync(`${root}/etc/default/quorate`).match(/QUORATE_\w+/g)) {
      assert.ok(page.stdout.includes(`${name})`), `${name} is not a setting`);
    }
  });

  await t.step("with the unit's capability, a user who is not root proxies with root's keys", async () => {
    const unit = Deno.readTextFileSync(`${root}/usr/lib/systemd/system/quorate.service`);
    const capability = `+${unit.match(/^AmbientCapabilities=CAP_(\w+)$/m)[1].toLowerCase()}`;
    const user = [`--reuid=${NOBODY}`, `--regid=${NOBODY}`, "--clear-groups", "--pdeathsig=KILL"];
    const cache = folder.file("cache");
    Deno.mkdirSync(cache);
    Deno.chownSync(cache, NOBODY, NOBODY);
    Deno.chmodSync(cluster.tls.key, 0o600);
    await assertProxies(
      cluster,
      ["setpriv", ...user, `--inh-caps=${capability}`, `--ambient-caps=${capability}`, `${root}/usr/bin/quorate`],
      { cwd: "/", env: { HOME: undefined, CACHE_DIRECTORY: cache } },
    );
  });

  await t.step("it brings up a node", () => assertRunsNode(`${root}/usr/bin/quorate`, cluster.release));

  await t.step("an upgrade keeps the settings, and a purge keeps files that are not the proxy's", async () => {
    const settings = folder.write("root/etc/default/quorate", "QUORATE_LISTEN=127.0.0.1:2379\n");
    await dpkg("--install", deb);
    assert.equal(Deno.readTextFileSync(settings), "QUORATE_LISTEN=127.0.0.1:2379\n");
    for (const name of ["state.json", "backup.db"]) folder.write(`root/var/lib/quorate/${name}`, "");
    await dpkg("--purge", "quorate");
    assert.ok(!existsSync(settings) && !existsSync(`${root}/usr/bin/quorate`));
    assert.deepEqual(readdirSync(`${root}/var/lib/quorate`), ["backup.db"]);
  });

  await t.step("the tarball", async () => {
    await unpackTarball(tarball("amd64"), `${root}/usr/local`);
    await assertUnitsAreValid(root, "/usr/local", folder);
    await assertProxies(cluster, [`${root}/usr/local/bin/quorate`], { cwd: "/" });
    await assertRunsNode(`${root}/usr/local/bin/quorate`, cluster.release);
  });

  await t.step("both carry the licences of what is bundled", async () => {
    const path = "share/doc/quorate/THIRD-PARTY-NOTICES";
    assert.ok((await mustRun("dpkg-deb", ["--contents", deb])).stdout.includes(path));
    const notices = Deno.readTextFileSync(`${root}/usr/local/${path}`);
    for (const name of ["Deno", "etcd3", "@noble/ciphers", "tdigest"]) assert.ok(notices.includes(`\n${name} `), name);
    assert.match(notices, /Permission is hereby granted/);
    assert.doesNotMatch(notices, /^fast-check /m);
  });

  await t.step("the arm64 tarball, under qemu-user", async () => {
    const emulator = await arm64Emulator();
    await unpackTarball(tarball("arm64"), folder.file("arm64"));
    await assertProxies(cluster, [...emulated(emulator), folder.file("arm64/bin/quorate")], {
      // qemu's default processor signs every pointer, in software, which is most of its time.
      env: { QEMU_CPU: "cortex-a72", QEMU_LD_PREFIX: emulator.libraries, QUORATE_CACHE_DIR: folder.file("arm64") },
    });
  });
});

Deno.test("a clone from a git URL builds a file that proxies, and brings up a node", async () => {
  await using cluster = await startCluster({ size: 1 });
  using folder = tempFolder();
  // A repository of its own, so that the test covers changes that are not committed yet.
  const origin = folder.file("quorate.git");
  const identity = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgSign=false"];
  const git = (...args) => mustRun("git", [...identity, `--git-dir=${origin}`, ...args], { cwd: repositoryRoot });
  await git("init", "--bare");
  await git("--work-tree=.", "add", ".");
  await git("--work-tree=.", "commit", "--message=All");
  await mustRun("git", ["clone", `file://${origin}`, folder.file("clone")]);
  await task(folder.file("clone"), "build");
  await Deno.rename(folder.file("clone/dist/quorate"), folder.file("quorate"));
  await Deno.remove(folder.file("clone"), { recursive: true });
  await assertProxies(cluster, [folder.file("quorate")], { cwd: "/" });
  await assertRunsNode(folder.file("quorate"), cluster.release);
});

Deno.test("actionlint accepts the release workflow", async () => {
  await mustRun(await tool("actionlint"), [".github/workflows/release.yml"], { cwd: repositoryRoot });
});
