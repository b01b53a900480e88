import assert from "node:assert/strict";
import { type AddressEvent, nextAddressState, UNKNOWN_ADDRESS } from "../../../lib/proxy/identity/address.ts";

const listOf = (letters: string) => [...letters].map((id) => ({ id }));

function eventOf([verb, ...words]: string[]): AddressEvent {
  if (verb === "introduced") {
    const [clusterId, memberId, list, claimed] = words;
    return { type: verb, clusterId, memberId, list: listOf(list), claimed: claimed === "claimed" };
  }
  if (verb === "listed") {
    return {
      type: verb,
      list: listOf(words[0]),
      olderData: words[1] === "older",
      objector: words[1] === "objected" ? "b" : undefined,
    };
  }
  return verb === "twin" ? { type: verb, of: words[0] } : { type: verb } as AddressEvent;
}

/** Each line is "event -> trust", and then a part of the refusal, if there is one. Our cluster is c1, of a, b and c. */
function transcript(name: string, script: string, doubted = false): void {
  Deno.test(name, () => {
    let state = UNKNOWN_ADDRESS;
    for (const line of script.trim().split("\n")) {
      const [, event, trust, why] = /^\s*(.*?) +-> (\w+)(?:: (.*))?$/.exec(line)!;
      const next = nextAddressState(state, eventOf(event.split(" ")), {
        clusterId: "c1",
        members: listOf("abc"),
        doubted,
      });
      state = next.state;
      assert.equal(state.trust, trust, line);
      assert.ok(why ? next.refusal?.why.includes(why) : !next.refusal, `${line}: ${next.refusal?.why}`);
    }
  });
}

transcript(
  "a member takes clients once it has named itself, and starts again after a break",
  `
  introduced c1 a abc -> named
  listed abc          -> named
  passed              -> vetted
  disconnected        -> unknown
`,
);

transcript(
  "another cluster's address stays out until it has been vetted in full",
  `
  introduced c2 a abc -> stranger: belongs to cluster c2, not c1
  disconnected        -> stranger
  introduced c1 a abc -> stranger
  passed              -> vetted
`,
);

transcript(
  "a wiped founder has our ID, and never takes a client",
  `
  introduced c1 a a -> unknown
  listed a objected -> stranger: b has quorum and another member list
  gone              -> unknown
  introduced c1 a a -> unknown
  listed a older    -> stranger: other members and older data
`,
);

transcript(
  "a removal is a surprise, but no ground for refusal",
  `
  introduced c1 a ab -> unknown
  listed ab          -> unknown
  passed             -> vetted
`,
);

transcript(
  "a member that the list does not have is refused",
  `
  introduced c1 d abcd -> unknown
  passed               -> stranger: member d is not in the member list
`,
);

transcript(
  "a twin stays out through restarts, until it is another member",
  `
  introduced c1 a abc claimed -> unknown
  twin http://a               -> stranger: same member as http://a
  gone                        -> unknown
  introduced c1 a abc         -> stranger: same member as http://a
  introduced c1 b abc         -> stranger
  passed                      -> vetted
`,
);

transcript(
  "once a twin has been seen, a restart does not let older data in",
  `
  introduced c1 a abc -> unknown
  listed abc older    -> stranger: our cluster's ID, but older data
  listed abc          -> stranger
  passed              -> vetted
`,
  true,
);
