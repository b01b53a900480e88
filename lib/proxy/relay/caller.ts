import { printable } from "../../core/text.ts";
import { ownerOfSocket } from "../../sys/socket-owner.ts";
import { tidyUp } from "../../sys/time.ts";

const LOOK_MS = 250;
const LOOK_EVERY_MS = 1000;

let lookedAt = -Infinity;

/** Who is at the other end of a client's connection. */
export class Caller {
  #process?: string;

  constructor(readonly socket: Pick<Deno.Conn, "remoteAddr" | "localAddr">) {}

  get host(): string {
    const { remoteAddr } = this.socket;
    return "hostname" in remoteAddr ? remoteAddr.hostname : "this machine";
  }

  /** "127.0.0.1 (etcdctl, process 812)", or else "10.0.0.7 port 40112". */
  get name(): string {
    const { remoteAddr } = this.socket;
    if (this.#process) return printable(`${this.host} (${this.#process})`);
    return "port" in remoteAddr ? `${this.host} port ${remoteAddr.port}` : this.host;
  }

  /** Looks for its process on this machine. That reads much of /proc, so it is done only now and then. */
  async identify(): Promise<void> {
    const { remoteAddr, localAddr } = this.socket;
    if (!("port" in remoteAddr && "port" in localAddr) || performance.now() - lookedAt < LOOK_EVERY_MS) return;
    lookedAt = performance.now();
    await tidyUp(
      async (signal) => this.#process = await ownerOfSocket(remoteAddr.port, localAddr.port, signal),
      LOOK_MS,
    );
  }
}
