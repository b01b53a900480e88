import assert from "node:assert/strict";
import { sortUnitLines } from "../../../lib/node/service/unit-lines.ts";

Deno.test("an old unit's lines are carried, left behind or of no matter", () => {
  const cases = [
    ["[Service]\r\n Nice = -5\r\nMemoryLow=1G\r\nRestart=always\r\n", ["Nice=-5", "MemoryLow=1G"], []],
    ["ExecStartPre=/a\nExecStartPre=/b\nMemoryMax=2G\nIPAddressDeny=any", [], [
      "ExecStartPre",
      "MemoryMax",
      "IPAddressDeny",
    ]],
    ["ExecStartPre=/a\nExecStartPre=\nMemoryMax=infinity\n# CPUQuota=5%\nExecStart=/etcd", [], []],
    ["LimitNOFILE=40000", [], []],
    ["LimitNOFILE=1024:70000", ["LimitNOFILE=70000"], []],
    ["LimitNOFILE=1\nLimitNOFILE=infinity", ["LimitNOFILE=infinity"], []],
  ];
  for (const [text, carried, leftBehind] of cases) assert.deepEqual(sortUnitLines(text), { carried, leftBehind }, text);
});
