import assert from "node:assert/strict";
import { checkDatastoreUrl, passwordsIn } from "../../../lib/node/settings/datastore.ts";
import { etcdArgs, extraStopMs, parseEtcdArg } from "../../../lib/node/settings/etcd-args.ts";
import { mergeFlags } from "../../../lib/node/rules/flags.ts";
import { NodeStore } from "../../../lib/node/state/store.ts";
import { nodeDropIn, nodeUnit, requireVisibleToService } from "../../../lib/node/service/unit.ts";
import { parsePeers } from "../../../lib/node/settings/addresses.ts";
import { findDisagreements, settingsToAgree } from "../../../lib/node/settings/agreement.ts";
import { settingsFrom } from "../../../lib/cli/commands/node/saved-flags.ts";
import { holds, mutationsOf, unlessRefused } from "../../rig/fuzz.ts";

const USAGE = { kind: "usage" };
const store = new NodeStore("/node");
const settingsOf = (...flags) => settingsFrom(["--name=n", ...flags], store, {});
const base = await settingsOf();

Deno.test("a given flag replaces all saved ones of its name, and a rerun changes nothing", () => {
  const saved = ["--etcd=/a", "--etcd-arg=--z=1", "--etcd-arg=--b=2", "--name=n"];
  const cases = [
    [[], [], saved],
    [["--etcd=/b=c"], [], ["--etcd=/b=c", ...saved.slice(1)]],
    [["--etcd-arg=--y", "--etcd-arg=--x"], [], ["--etcd=/a", "--etcd-arg=--y", "--etcd-arg=--x", "--name=n"]],
    [["--address=a"], [], ["--address=a", ...saved]],
    [[], ["--etcd"], saved.slice(1)],
    [[], ["--etcd-arg", "--peers"], ["--etcd=/a", "--name=n"]],
    [["--name=m"], ["--name"], [...saved.slice(0, 3), "--name=m"]],
  ];
  for (const [given, unset, merged] of cases) {
    assert.deepEqual(mergeFlags(saved, given, unset), merged);
    assert.deepEqual(mergeFlags(merged, given, unset), merged);
  }
});

Deno.test("every spelling of the same peers gives the same list", async () => {
  const many = (length) => Array.from({ length }, (_, index) => `n${index}`).join();
  assert.deepEqual(parsePeers("10.0.0.2, 10.0.0.1,10.0.0.2,"), ["10.0.0.1", "10.0.0.2"]);
  assert.deepEqual(parsePeers("CP2.example,cp1,cp2.example"), ["cp1", "cp2.example"]);
  assert.deepEqual(parsePeers("[fd00::1],fd00::1,FD00:0::1"), ["fd00::1"]);
  assert.equal(parsePeers(many(15)).length, 15);
  for (const text of ["", ",", "a:2380", "[::1]:2380", "https://a", "a/b", "unix:///a", "0.0.0.0", "::", many(16)]) {
    assert.throws(() => parsePeers(text), USAGE, text);
  }
  await holds(mutationsOf(["10.0.0.1,10.0.0.2", "cp1,cp2.example", "[fd00::1],fd00::2"]), (text) => {
    const peers = unlessRefused(() => parsePeers(text));
    if (peers) assert.deepEqual(parsePeers(peers.join()), peers);
  });
});

Deno.test("--etcd-arg takes a flag of etcd, but none that the node sets or that would undo it", async () => {
  const allowed = ["--log-level=warn", "--enable-pprof", "--listen-metrics-urls=http://127.0.0.1:2381", "--a=b=c d"];
  for (const text of allowed) assert.equal(parseEtcdArg(text), text);
  for (const text of ["", "warn", "-name=a", "--", "--log-level warn", "--Name=a", " --name=a"]) {
    assert.throws(() => parseEtcdArg(text), { ...USAGE, message: /is not a flag of etcd/ }, text);
  }
  // With a CA, etcd asks for a certificate whatever --client-cert-auth says.
  const own = etcdArgs({ settings: base, store }, "3.7.0", false)
    .filter((arg) => !/^--(logger|peer-skip|watch-progress|(peer-)?client-cert-auth)/.test(arg));
  const undoing = "force-new-cluster config-file wal-dir initial-cluster-state discovery-srv auto-tls peer-auto-tls";
  for (const text of [...own, ...undoing.split(" ").map((name) => `--${name}`)]) {
    await assert.rejects(settingsOf(`--etcd-arg=${text}`), { ...USAGE, message: /the node's own to decide/ }, text);
  }
  assert.equal((await settingsOf("--insecure-http=true", "--etcd-arg=--peer-auto-tls")).peerPort.tls, true);
});

Deno.test("etcd gets a production's defaults, in its version's words, unless the operator gives them", () => {
  const defaults = (version, check, ...given) => {
    const args = etcdArgs({ settings: { ...base, etcdArgs: given }, store }, version, check);
    return args.slice(args.indexOf("--logger=zap") + 1).join(" ");
  };
  const progress = "watch-progress-notify-interval=5s";
  assert.equal(defaults("3.7.4", true), `--${progress} --feature-gates=InitialCorruptCheck=true`);
  assert.equal(defaults("3.4.23", false), `--experimental-${progress} --snapshot-count=10000 --pre-vote=true`);
  assert.match(defaults("3.5.37", true), / --experimental-initial-corrupt-check=true$/);
  const own = ["--experimental-watch-progress-notify-interval=1m", "--experimental-initial-corrupt-check=false"];
  assert.equal(defaults("3.6.17", true, ...own), own.join(" "));
  const extras = [[], ["--election-timeout=5000"], ["--election-timeout=x"]].map((etcdArgs) =>
    extraStopMs({ etcdArgs })
  );
  assert.deepEqual(extras, [0, 8000, 0]);
});

Deno.test("a datastore's password is found as it is written, and decoded", () => {
  const cases = [
    ["sqlite:///var/lib/state.db", []],
    ["postgres://user@db:5432/kine", []],
    ["postgres://user:@db/kine", []],
    ["postgres://user:secret@db:5432/kine", ["secret"]],
    ["postgres://user:s%40cret@db/kine", ["s%40cret", "s@cret"]],
    ["postgres://user:100%@db/kine", ["100%"]],
    ["mysql://user:p@ss:w/rd@tcp(db:3306)/kine", ["p@ss:w/rd"]],
    ["postgres://db/kine?user=u&password=s%26cret&sslmode=require", ["s%26cret", "s&cret"]],
    ["postgres://user:one@db/kine?password=two", ["one", "two"]],
  ];
  for (const [url, passwords] of cases) assert.deepEqual([...new Set(passwordsIn(url))], passwords, url);
  assert.throws(() => checkDatastoreUrl("redis://user:secret@db", []), { ...USAGE, message: /^(?!.*secret)/ });
  assert.throws(() => checkDatastoreUrl("sqlite://", ["a", "b"]), USAGE);
});

Deno.test("a path is one word of the unit, or is refused", () => {
  const dropIn = (path) => nodeDropIn({ program: path, nodeDir: path, writable: [path] });
  const cases = [
    ["/opt/q-1.0+x/a@b", "/opt/q-1.0+x/a@b", "-/opt/q-1.0+x/a@b"],
    ["/srv/my node", '"/srv/my node"', '"-/srv/my node"'],
    ["/srv/100%h", "/srv/100%%h", "-/srv/100%%h"],
    ["/srv/a ; b#é", '"/srv/a ; b#é"', '"-/srv/a ; b#é"'],
  ];
  for (const [path, word, optional] of cases) {
    assert.deepEqual(dropIn(path).split("\n").filter((line) => line.includes("/")), [
      `RequiresMountsFor=${word}`,
      `ExecStart=${word} node run --node-dir ${word}`,
      `ReadWritePaths=${word}`,
      `ReadWritePaths=${optional}`,
    ]);
    assert.ok(nodeUnit(path).includes(`\nExecStart=${word} node run\n`));
  }
  for (const path of ["/a\nUser=root", "/a\rb", '/a"b', "/a'b", "/a\\", "/$HOME"]) {
    assert.throws(() => nodeUnit(path), USAGE, path);
    for (const place of [{ program: path }, { nodeDir: path }, { writable: [path] }]) {
      assert.throws(() => nodeDropIn({ program: "/q", nodeDir: "/n", writable: [], ...place }), USAGE, path);
    }
  }
});

Deno.test("a folder that the unit's sandbox hides is refused", () => {
  for (const path of ["/root", "/home/a/etcd", "/tmp/a", "/var/tmp/a", "/run/user/0/a"]) {
    assert.throws(() => requireVisibleToService(path, "the folder"), USAGE, path);
  }
  for (const path of ["/homes/a", "/opt/tmp/a", "/var/lib/a", "/run/quorate"]) {
    assert.doesNotThrow(() => requireVisibleToService(path, "the folder"), path);
  }
});

Deno.test("etcd listens for clients on each address that is this machine's, and advertises the first", async () => {
  const clients = (...addresses) => addresses.map((each) => `--client-address=${each}`);
  const nat = ["--address=198.51.100.221", "--bind-address=127.0.0.9"];
  const cases = [
    [["--client-port=1"], "https://127.0.0.1:1", "https://127.0.0.1:1"],
    [nat, "https://198.51.100.221:2379", "https://127.0.0.9:2379"],
    [
      [...nat, ...clients("198.51.100.222", "127.0.0.1")],
      "https://198.51.100.222:2379",
      "https://127.0.0.9:2379,https://127.0.0.1:2379",
    ],
    [clients("198.51.100.222", "0.0.0.0", "127.0.0.1"), "https://198.51.100.222:2379", "https://0.0.0.0:2379"],
    [
      clients("localhost", "http://127.0.0.1:4001"),
      "https://localhost:2379",
      "https://127.0.0.1:2379,http://127.0.0.1:4001",
    ],
  ];
  for (const [flags, advertised, listens] of cases) {
    const { client, clientListens } = await settingsOf(...flags);
    assert.deepEqual([client.url, String(clientListens.map(({ url }) => url))], [advertised, listens]);
  }
  for (
    const addresses of [["0.0.0.0"], ["198.51.100.222"], ["198.51.100.222", "127.0.0.1"], [
      "127.0.0.1",
      "http://0.0.0.0:1",
    ]]
  ) {
    await assert.rejects(settingsOf(...clients(...addresses)), USAGE, String(addresses));
  }
});

Deno.test("nodes differ only in what matters, and a default that is spelt out is the default", async () => {
  const differing = async (...nodes) => {
    const all = await Promise.all(
      nodes.map(async (flags) => ({ name: "n", settings: settingsToAgree(await settingsOf(...flags)) })),
    );
    return findDisagreements([...all, { name: "of an earlier release" }]).map(({ flag }) => flag);
  };
  const spelt = ["--etcd-arg=--election-timeout=1000", "--etcd-arg=--quota-backend-bytes=0", "--compact-interval=300s"];
  assert.deepEqual(await differing([], spelt, ["--snapshot-cron=1 1 * * *"]), []);
  assert.deepEqual(await differing(["--snapshot-to=/a"], ["--snapshot-to=/b"]), []);
  assert.deepEqual(await differing(["--snapshot-to=s3://bucket/a", "--etcd-arg=--quota-backend-bytes=1"], []), [
    "--quota-backend-bytes",
    "--snapshot-to",
  ]);
});
