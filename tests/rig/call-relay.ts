// Stands in front of members' plain client ports, and lets a test delay a chosen gRPC call or lose its reply.
import { Buffer } from "node:buffer";
import { connect, createServer, type Http2Session, type IncomingHttpHeaders, type ServerHttp2Stream } from "node:http2";
import { hostAndPort } from "./addresses.ts";
import type { Member } from "./member.ts";

const PORT = 2479;
const STREAMS = ["Watch", "LeaseKeepAlive"];

export class CallRelay implements Disposable {
  /** A call, such as "Txn", goes on to etcd when this has returned. */
  beforeCall: (method: string) => unknown = () => {};
  /** Called once etcd has carried out a call, such as "MemberAdd". True cuts the connection in place of the reply. */
  losesReply: (method: string) => boolean | Promise<boolean> = () => false;
  readonly #cleanUps: (() => void)[] = [];

  /** Call this before the member starts: it then advertises the relay, so that no call goes around. */
  front(member: Member): string {
    const url = `http://${member.host}:${PORT}`;
    member.flags.push(`--advertise-client-urls=${url}`);
    const server = createServer().on("session", (session) => {
      const upstream = connect(member.clientUrl);
      const cut = (): void => [session, upstream].forEach((side) => side.destroy());
      for (const side of [session, upstream] as Http2Session[]) side.on("error", cut).on("close", cut);
      this.#cleanUps.push(cut);
      session.on("stream", (stream: ServerHttp2Stream, headers: IncomingHttpHeaders) => {
        this.#pass(stream, headers, upstream).catch(cut);
      });
    });
    server.listen(hostAndPort(url));
    this.#cleanUps.push(() => server.close());
    return url;
  }

  async #pass(stream: ServerHttp2Stream, headers: IncomingHttpHeaders, upstream: ReturnType<typeof connect>) {
    const method = headers[":path"]!.split("/").at(-1)!;
    stream.on("error", () => {});
    await this.beforeCall(method);
    const call = upstream.request(headers).on("error", () => {});
    stream.on("close", () => call.close()).pipe(call);
    const chunks: Buffer[] = [];
    const status: IncomingHttpHeaders = {};
    const keepStatus = (fields: IncomingHttpHeaders): void => {
      for (const name of ["grpc-status", "grpc-message"]) if (fields[name]) status[name] = fields[name];
    };
    const respond = (): void => {
      stream.respond({ ":status": 200, "content-type": "application/grpc" }, { waitForTrailers: true });
      stream.on("wantTrailers", () => stream.sendTrailers(status));
    };
    const streams = STREAMS.includes(method);
    if (streams) respond();
    call.on("response", keepStatus).on("trailers", keepStatus);
    call.on("data", (chunk: Buffer) => streams ? stream.write(chunk) : chunks.push(chunk));
    await new Promise((resolve) => call.on("end", resolve).on("close", resolve));
    if (status["grpc-status"] === "0" && await this.losesReply(method)) throw new Error("lost on purpose");
    if (stream.destroyed) return;
    if (!streams) respond();
    stream.end(Buffer.concat(chunks));
  }

  [Symbol.dispose](): void {
    for (const cleanUp of this.#cleanUps) cleanUp();
  }
}
