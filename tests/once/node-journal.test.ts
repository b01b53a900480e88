import assert from "node:assert/strict";
import { startFleet } from "../rig/nodes.ts";
import { journalReaches } from "../rig/journal.ts";
import { namespaceTest } from "../rig/namespace.ts";

namespaceTest("a node keeps a journal, and an empty machine is reset to a moment in it", async () => {
  await using fleet = await startFleet(1);
  const [node] = fleet.machines;
  const location = fleet.folder.file("backups");
  await node.up([node], "--journal", "--snapshot-to", location).waitForLog("journalling");
  const put = async (value) => {
    using client = node.client();
    await journalReaches(location, await client.put("key", value), node.child);
  };
  await put("wanted");
  const time = new Date().toISOString();
  await put("a mistake");
  await node.wipe();

  const reset = [
    "node",
    "reset",
    "--from",
    location,
    "--at",
    time,
    "--token-file",
    fleet.tokenFile,
    "--peers",
    node.host,
  ];
  const { clusterId } = await node.expect(0, ...reset);
  assert.equal((await node.expect(0, ...reset)).changed, false);
  node.start();
  assert.equal(await fleet.waitHealthy([node]), clusterId);
  assert.equal((await node.expect(0, "kv", "get", "key")).value, "wanted");
});
