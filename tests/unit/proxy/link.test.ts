import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { moveClients } from "../../../lib/proxy/drain/move-clients.ts";
import { Caller } from "../../../lib/proxy/relay/caller.ts";
import { Link } from "../../../lib/proxy/relay/link.ts";
import { Relay } from "../../../lib/proxy/relay/relay.ts";
import { writeAll } from "../../../lib/sys/files.ts";
import { until } from "../../rig/wait.ts";

const QUIET = { sanitizeOps: false, sanitizeResources: false };

async function socketPair() {
  using listener = Deno.listen({ hostname: "127.0.0.1", port: 0 });
  return await Promise.all([Deno.connect(listener.addr), listener.accept()]);
}

async function join(relay, answered = () => {}) {
  const [[client, near], [far, member]] = [await socketPair(), await socketPair()];
  const link = new Link(near, far, { asked() {}, answered, handshakeEnded() {}, closed() {} }, relay, new Caller(near));
  return { client, member, link };
}

Deno.test("an answer that is being kept back reaches the client, however the connection ends", QUIET, async () => {
  for (const ending of ["a cut", "the member's close"]) {
    const end = () => ending === "a cut" ? link.close() : member.close();
    const { client, member, link } = await join(new Relay(), () => queueMicrotask(end));
    link.onLastAnswer = () => {};
    await writeAll(member, Buffer.from("the answer"));
    assert.equal(await new Response(client.readable).text(), "the answer", ending);
  }
});

Deno.test("a connection that has gone idle holds no large buffer", QUIET, async () => {
  let [loans, returns] = [0, 0];
  const relay = new class extends Relay {
    override borrow = () => (loans++, super.borrow());
    override giveBack = (buffer) => (returns++, super.giveBack(buffer));
  }();
  const { client, member } = await join(relay);
  const [received] = await Promise.all([
    new Response(client.readable).arrayBuffer(),
    writeAll(member, new Uint8Array(100_000)).then(() => until("the buffer's return", () => loans && loans === returns))
      .finally(() => member.close()),
  ]);
  assert.equal(received.byteLength, 100_000);
});

Deno.test("a drain closes idle connections only after a busy client has had time to notice", QUIET, async () => {
  for (const callers of ["many", "one"]) {
    const relay = new Relay();
    const [busy, idle] = [await join(relay), await join(relay)];
    for (const { client, member } of [busy, idle]) {
      await writeAll(client, Buffer.from("not HTTP/2, so its calls cannot be read"));
      await member.read(new Uint8Array(100));
      if (callers === "one" && client === busy.client) continue;
      await writeAll(member, Buffer.from("an answer"));
      await client.read(new Uint8Array(100));
    }
    idle.link.activeAt = -Infinity;
    busy.link.activeAt = performance.now();
    busy.link.overlappedAt = callers === "many" ? performance.now() : -Infinity;

    const closedAt = new Map();
    const pool = { close: (links) => links.forEach((link) => (closedAt.set(link, performance.now()), link.close())) };
    const move = { member: "pauses", reason: "drained", deadlineMs: 2000, links: () => [busy.link, idle.link] };
    const moving = moveClients(pool, move, new AbortController().signal);
    if (callers === "one") await writeAll(busy.member, Buffer.from("the last answer"));
    await moving;
    const headStart = closedAt.get(idle.link) - closedAt.get(busy.link);
    assert.ok(headStart >= 20, `with ${callers} on the busy connection: ${headStart} ms`);
    // A link that ends with a FIN keeps its socket until the client has closed too.
    if (callers === "many") assert.equal(relay.lingering, 1);
  }
});
