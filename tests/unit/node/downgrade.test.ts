import assert from "node:assert/strict";
import { decideDowngrade } from "../../../lib/node/rules/downgrade.ts";

Deno.test("a downgrade goes back one minor version, and leaves no member two ahead", () => {
  const members = (...rows) =>
    rows.map(([version, storageSeries], index) => ({
      id: `${index + 1}`,
      name: `cp${index + 1}`,
      version,
      storageSeries,
    }));
  const base = { from: "3.7.1", to: "3.6.17", clusterVersion: "3.7", members: members(["3.7.1"]), enforced: false };
  const toOld = { from: "3.6.17", to: "3.5.30", clusterVersion: "3.6" };
  const rows = [
    [{}, /^enable/],
    [{ to: "3.5.30" }, /^refuse.*exactly one/],
    [{ from: "3.5.30", to: "3.4.23", clusterVersion: "3.5" }, /^refuse.*has no downgrade/],
    [{ ...toOld, members: members(["3.6.17"], ["3.7.1"]) }, /^refuse.*cp2.*runs etcd 3.7.1/],
    [{ ...toOld, to: "3.5.0", enforced: true }, /^refuse.*permissions/],
    [{ underWay: "3.6" }, /^wait.*become 3.6/],
    [{ clusterVersion: "3.6", members: members(["3.7.1", "3.6"], ["3.7.1", "3.7"]) }, /^wait.*cp2/],
    [{ clusterVersion: "3.6", members: members(["3.7.1", "3.6"], ["3.6.17"]) }, /^restart/],
  ];
  for (const [facts, expected] of rows) {
    const { step, why } = decideDowngrade({ ...base, ...facts });
    assert.match(`${step} ${why}`, expected);
  }
});
