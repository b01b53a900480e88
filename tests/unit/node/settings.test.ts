import assert from "node:assert/strict";
import { checkDatastoreUrl, passwordsIn } from "../../../lib/node/settings/datastore.ts";
import { etcdArgs, extraStopMs, parseEtcdArg } from "../../../lib/node/settings/etcd-args.ts";
import { mergeFlags } from "../../../lib/node/rules/flags.ts";
import { NodeStore } from "../../../lib/node/state/store.ts";
import { nodeDropIn, nodeUnit, requireVisibleToService } from "../../../lib/node/service/unit.ts";
import { parsePeers } from "../../../lib/node/settings/settings.ts";
import { holds, mutationsOf, unlessRefused } from "../../rig/fuzz.ts";

const USAGE = { kind: "usage" };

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

Deno.test("--etcd-arg takes a flag of etcd, but none that the node sets or that would undo it", () => {
  const allowed = ["--log-level=warn", "--enable-pprof", "--listen-metrics-urls=http://127.0.0.1:2381", "--a=b=c d"];
  for (const text of allowed) assert.equal(parseEtcdArg(text), text);
  for (const text of ["", "warn", "-name=a", "--", "--log-level warn", "--Name=a", " --name=a"]) {
    assert.throws(() => parseEtcdArg(text), { ...USAGE, message: /is not a flag of etcd/ }, text);
  }
  const settings = { name: "n", address: "10.0.0.1", bindIp: "10.0.0.1", etcdArgs: [] };
  const own = etcdArgs(settings, new NodeStore("/node"), "3.7.0", false)
    .filter((arg) => !/^--(logger|peer-skip|watch-progress)/.test(arg));
  const undoing = "force-new-cluster config-file wal-dir initial-cluster-state discovery-srv auto-tls peer-auto-tls";
  for (const text of [...own, ...undoing.split(" ").map((name) => `--${name}`)]) {
    assert.throws(() => parseEtcdArg(text), { ...USAGE, message: /the node's own to decide/ }, text);
  }
});

Deno.test("etcd gets a production's defaults, in its version's words, unless the operator gives them", () => {
  const defaults = (version, check, ...given) => {
    const args = etcdArgs(
      { name: "n", address: "a", bindIp: "a", etcdArgs: given },
      new NodeStore("/n"),
      version,
      check,
    );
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
