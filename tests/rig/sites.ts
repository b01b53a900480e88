// Three members at three sites. The kernel may have no netem, so relays delay the bytes.
import { connect, createServer, type Socket } from "node:net";
import { once } from "node:events";
import { type Cluster, startCluster } from "./cluster.ts";

const INSIDE = 10_000;

function delayed(from: Socket, to: Socket, ms: number): void {
  from.on("data", (bytes) => setTimeout(() => to.write(bytes), ms)).on("error", () => {})
    .on("close", () => setTimeout(() => to.end(), ms));
}

/** Passes `port` on to the one at which the member listens. */
async function slowLink(host: string, port: number, oneWayMs: number): Promise<Disposable> {
  const sockets = new Set<Socket>();
  const server = createServer({ noDelay: true }, (near) => {
    const far = connect({ host, port: INSIDE + port, noDelay: true });
    for (const [from, to] of [[near, far], [far, near]]) {
      sockets.add(from.on("close", () => sockets.delete(from)));
      delayed(from, to, oneWayMs);
    }
  });
  await once(server.listen(port, host), "listening");
  return { [Symbol.dispose]: () => void (server.close(), sockets.forEach((socket) => socket.destroy())) };
}

/** The clients are at the first member's site. `apartMs` is the round trip between any two sites. */
export async function startSites(apartMs: number): Promise<{ cluster: Cluster } & AsyncDisposable> {
  await using stack = new AsyncDisposableStack();
  const cluster = stack.use(await startCluster({ size: 3, start: false }));
  for (const [index, member] of cluster.members.entries()) {
    for (const [kind, port] of [["peer", 2380], ["client", 2379]].slice(0, index === 0 ? 1 : 2) as [string, number][]) {
      member.flags.push(`--listen-${kind}-urls=http://${member.host}:${INSIDE + port}`);
      stack.use(await slowLink(member.host, port, apartMs / 2));
    }
  }
  await cluster.start();
  const running = stack.move();
  return { cluster, [Symbol.asyncDispose]: () => running.disposeAsync() };
}
