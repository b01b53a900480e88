import { newNodeToken } from "../../../discovery/sources/node-token.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";

export default defineCommand({
  summary: "print a new secret for a cluster of managed nodes",
  description: "Whoever holds it can join the cluster and read all of it, and it opens the CA in every snapshot.",
  flags: {},
  examples: ["(umask 077; quorate token new > token)"],
  timeoutMs: TIMEOUTS.look,
  run({ out }) {
    const token = newNodeToken();
    return Promise.resolve(out.result({ token }, token));
  },
});
