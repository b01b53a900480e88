import assert from "node:assert/strict";
import * as fc from "fast-check";
import { QuorateError } from "../../../lib/core/errors.ts";
import { assignmentLines, assignmentsFor, parseName, parseNewcomerUrls } from "../../../lib/members/newcomer.ts";
import { mustRun } from "../../rig/process.ts";

const member = (id: string, name: string, ...peerUrls: string[]) => (
  { id, name, peerUrls, clientUrls: [], learner: false, started: name !== "" }
);
const newcomer = { name: "new", peerUrls: ["http://n:1", "http://n:2"] };

Deno.test("the assignments are the same before the addition, after it, and once the member has started", () => {
  const others = [
    member("c", "m1", "http://a:1", "http://a:2"),
    member("b", "", "http://b:1"),
    member("d", "default", "http://d:1"),
    member("e", "default", "http://e:1"),
    member("f", "x=$(y),z", "http://f:1"),
  ];
  for (const own of [[], [member("1", "", "http://n:2", "http://n:1")], [member("1", "new", ...newcomer.peerUrls)]]) {
    assert.deepEqual(assignmentLines(assignmentsFor(newcomer, [...own, ...others])), [
      'ETCD_NAME="new"',
      'ETCD_INITIAL_CLUSTER="b=http://b:1,m1=http://a:1,m1=http://a:2,d=http://d:1,e=http://e:1,f=http://f:1,' +
      'new=http://n:1,new=http://n:2"',
      'ETCD_INITIAL_ADVERTISE_PEER_URLS="http://n:1,http://n:2"',
      'ETCD_INITIAL_CLUSTER_STATE="existing"',
    ]);
  }
});

Deno.test("a peer URL that would split the list or the line is refused", () => {
  for (const url of ["http://a,b:1", "http://a\n:1"]) {
    assert.throws(() => assignmentsFor(newcomer, [member("a", "m1", url)]), /cannot be written/);
  }
});

Deno.test("a shell reads every value back as text", async () => {
  const values = await fc.sample(fc.string({ unit: fc.constantFrom(..."a $`\"'\\(){};#!*é") }), {
    seed: 3,
    numRuns: 200,
  });
  const script = values.map((value) => `${assignmentLines({ V: value })}\nprintf '%s\\n' "$V"\n`).join("");
  for (const shell of ["sh", "bash"]) {
    assert.deepEqual((await mustRun(shell, [], { stdin: script })).stdout.split("\n").slice(0, -1), values);
  }
});

Deno.test("names and peer URLs", async () => {
  assert.deepEqual(parseNewcomerUrls(" HTTPS://B:2380/ , http://[2001:DB8:0::1]:80,https://b:2380\r"), [
    "http://[2001:db8::1]:80",
    "https://b:2380",
  ]);
  const tooMany = Array.from({ length: 17 }, (_, index) => `http://a:${index + 1}`).join();
  const bad = ["", "a:2380", "https://a", "http://[::1]", "http://fe80::1:2380", "http://0.0.0.0:1", "http://a:1/x"];
  for (const text of [...bad, "unix://a:1", tooMany]) assert.throws(() => parseNewcomerUrls(text), QuorateError, text);
  for (const text of ["", "a b", "a=b", "a,b", "-a", "$(a)", "a".repeat(254)]) {
    assert.throws(() => parseName(text), QuorateError, text);
  }

  const pieces = fc.constantFrom("http://", "https://", "a", "1", ":", ":2380", "[", "]", "::1", "/", ",", " ", "@");
  await fc.assert(
    fc.property(fc.oneof(fc.string({ unit: pieces }), fc.string({ unit: "binary" })), (text) => {
      try {
        const urls = parseNewcomerUrls(text);
        assert.deepEqual(parseNewcomerUrls(urls.join()), urls);
      } catch (error) {
        if (!(error instanceof QuorateError)) throw error;
      }
    }),
    { seed: 3, numRuns: 3000 },
  );
});
