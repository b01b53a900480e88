import assert from "node:assert/strict";
import { QuorateError } from "../../../lib/core/errors.ts";
import { defaultStateDir } from "../../../lib/proxy/identity/state-folder.ts";
import { ADOPTION_FORMAT, encodeState, STATE_FORMAT } from "../../../lib/proxy/identity/state.ts";
import { holds, mutationsOf } from "../../rig/fuzz.ts";

const VERSION_1 =
  '{"version":1,"clusterId":"cdf818194e3a8c32","members":[{"id":"ffffffffffffffff","name":"m1","clientUrls":["https://10.0.0.1:2379"],"learner":false}],"otherUrls":["https://10.0.0.9:2379"],"revision":42,"doubted":true}';

Deno.test("version 1 files open whole", () => {
  assert.deepEqual(JSON.parse(encodeState(STATE_FORMAT.decode(VERSION_1))), JSON.parse(VERSION_1));
  assert.equal(ADOPTION_FORMAT.decode('{"version":1,"clusterId":"ab12"}\n').clusterId, "ab12");
});

Deno.test("a mangled state file is read back as written, or refused with a reason", () =>
  holds(mutationsOf([VERSION_1]), (text) => {
    try {
      const state = STATE_FORMAT.decode(text);
      assert.deepEqual(STATE_FORMAT.decode(encodeState(state)), state);
    } catch (error) {
      if (!(error instanceof QuorateError)) throw error;
    }
  }));

Deno.test("the default state folder", () => {
  assert.equal(defaultStateDir({ STATE_DIRECTORY: "/a:/b", HOME: "/h" }, 0), "/a");
  assert.equal(defaultStateDir({ HOME: "/root" }, 0), "/var/lib/quorate");
  assert.equal(defaultStateDir({ HOME: "/h", XDG_STATE_HOME: "/x" }, 1000), "/x/quorate");
  assert.equal(defaultStateDir({ HOME: "/h", XDG_STATE_HOME: "relative" }, 1000), "/h/.local/state/quorate");
  assert.equal(defaultStateDir({}, 1000), undefined);
});
