import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { hasNode } from "../../../lib/discovery/presets/node.ts";
import { transitions } from "../../../lib/node/rules/state.ts";
import { NodeStore } from "../../../lib/node/state/store.ts";
import { StoreWriter } from "../../../lib/node/state/writer.ts";
import { silentLogger } from "../../../lib/sys/log.ts";
import { tempFolder } from "../../rig/temp.ts";

const MEMBER = { id: "a1", name: "n1", peerUrls: [], clientUrls: [], learner: false, started: true };
const FLAGS = ["--etcd=/a", "--name=n1"];
const version1 = (fields) => JSON.stringify({ version: 1, ...fields });
const plain = (value) => JSON.parse(JSON.stringify(value));

function writeVersion1(folder, memory, markers = [], within = "") {
  folder.write(`${within}settings.json`, version1({ flags: FLAGS }));
  if (memory) folder.write(`${within}memory.json`, version1({ been: true, members: [MEMBER], ...memory }));
  for (const name of markers) folder.write(`${name}.json`, version1());
}

Deno.test("version 1 of the folder opens whole, and reads the same before and after its migration", async () => {
  const trial = { program: "/b", requestId: "r", patienceMs: 5, failure: "it ended" };
  const change = {
    id: "r",
    program: "/b",
    patienceMs: 5,
    basis: "",
    newProcess: false,
    allowOutage: false,
    force: false,
  };
  const rows = [
    [undefined, ["found"], { phase: { name: "empty" }, mayFound: true }],
    [{ founding: "t" }, [], { phase: { name: "founding", token: "t" } }],
    [{ members: [] }, [], { phase: { name: "empty" } }],
    [{ joining: true }, ["rejoin"], { phase: { name: "joining" }, mayRejoin: true }],
    [{}, ["left", "request"], { phase: { name: "left", before: { name: "member" } } }],
    [{ etcdVersion: "3.6.1", reset: { request: "x", peers: ["a"] } }, [], {
      etcdVersion: "3.6.1",
      reset: { request: "x", peers: ["a"] },
    }],
    [{ trial }, [], { trial: { change, restartsChild: true, failure: { message: "it ended" } } }],
  ];
  for (const [memory, markers, fields] of rows) {
    using folder = tempFolder();
    writeVersion1(folder, memory, markers);
    const store = new NodeStore(folder.path);
    const read = async () => [plain(await store.readState()), await store.readMembers(), await hasNode(folder.path)];
    const state = { flags: FLAGS, phase: { name: "member" }, mayFound: false, mayRejoin: false, ...fields };
    const expected = [state, memory ? memory.members ?? [MEMBER] : [], !markers.includes("left")];
    assert.deepEqual(await read(), expected);
    assert.equal(JSON.parse(Deno.readTextFileSync(folder.file("settings.json"))).version, 1, "a reader writes nothing");
    for (const _ of [1, 2]) (await StoreWriter.open(store, silentLogger))[Symbol.dispose]();
    assert.deepEqual(await read(), expected);
    assert.deepEqual(readdirSync(folder.path).filter((name) => !/^(memory|data)\./.test(name)).sort(), [
      "settings.copy.json",
      "settings.json",
    ]);
    assert.equal(JSON.parse(Deno.readTextFileSync(folder.file("settings.json"))).version, 2);
  }
});

Deno.test("a reset that version 1 has committed is finished, and the old data is kept", async () => {
  using folder = tempFolder();
  writeVersion1(folder, { etcdVersion: "3.6.1" }, ["left"]);
  writeVersion1(folder, { reset: { request: "x", peers: [] } }, [], "reset/");
  folder.write("etcd/member/wal/0.wal", "old");
  folder.write("reset/etcd/member/wal/0.wal", "new");
  using writer = await StoreWriter.open(new NodeStore(folder.path), silentLogger);
  assert.deepEqual([writer.state.phase.name, writer.state.reset.request, writer.state.etcdVersion], [
    "member",
    "x",
    undefined,
  ]);
  const [aside] = readdirSync(folder.file("aside"));
  const logs = ["etcd", `aside/${aside}`].map((name) => Deno.readTextFileSync(folder.file(name, "member/wal/0.wal")));
  assert.deepEqual(logs, ["new", "old"]);
});

Deno.test("one process writes at a time, and only a founding's data is ever deleted", async () => {
  using folder = tempFolder();
  const store = new NodeStore(folder.path);
  using writer = await StoreWriter.open(store, silentLogger);
  await assert.rejects(StoreWriter.open(store, silentLogger), { kind: "refused" });
  await Promise.all([transitions.saveFlags(FLAGS), transitions.beginJoining].map((each) => writer.apply(each)));
  assert.deepEqual(plain(await store.readState()), plain(writer.state));
  assert.deepEqual([writer.state.flags, writer.state.phase.name], [FLAGS, "joining"]);
  folder.write("etcd/member/wal/0.wal", "");
  await assert.rejects(writer.deleteFoundingData());
  assert.ok(await store.hasData());
});

Deno.test("a state that is damaged or too new is named, and a damaged list of members is no loss", async () => {
  using folder = tempFolder();
  const store = new NodeStore(folder.path);
  const rows = {
    "": /is not JSON/,
    '{"version":3}': /needs a newer quorate/,
    '{"version":2,"flags":[],"phase":{"name":"x"}}': /"phase"/,
  };
  for (const [text, message] of Object.entries(rows)) {
    folder.write("settings.json", text);
    folder.write("memory.json", text);
    await assert.rejects(StoreWriter.open(store, silentLogger), { message });
    assert.equal(Deno.readTextFileSync(folder.file("settings.json")), text);
    assert.deepEqual(await store.readMembers(), []);
  }
});
