// Konnectivity's gRPC mode: one two-way call carries one TCP connection, in packets.
import type { ClientHttp2Stream } from "node:http2";
import protobuf from "protobufjs/light.js";
import { type Address, formatAddress } from "../core/endpoint.ts";
import { QuorateError } from "../core/errors.ts";
import { printable } from "../core/text.ts";
import { abortable } from "../sys/time.ts";
import { Deframer, frame } from "./grpc-framing.ts";
import { destroySoon, startSession } from "./http2-session.ts";
import { type ByteStream, directRoute } from "./route.ts";
import { readerOf } from "./tunnel-streams.ts";

// Well under the 4 MB that the server takes in a message. It is also all that a tunnel buffers for a slow reader.
const MAX_DATA_BYTES = 256 * 1024;
const TYPES = { dialRequest: 0, closeRequest: 2, data: 4 } as const;

interface Packet {
  dialRequest?: { protocol: "tcp"; address: string; random: number };
  dialResponse?: { error: string; connectId: number };
  data?: { connectId: number; error?: string; data: Uint8Array };
  closeRequest?: { connectId: number };
  closeResponse?: object;
}

function message(fields: Record<string, [id: number, type: string]>): protobuf.IType {
  return { fields: Object.fromEntries(Object.entries(fields).map(([name, [id, type]]) => [name, { id, type }])) };
}

const PACKET = protobuf.Root.fromJSON({
  nested: {
    Packet: message({
      type: [1, "int32"],
      dialRequest: [2, "DialRequest"],
      dialResponse: [3, "DialResponse"],
      data: [4, "Data"],
      closeRequest: [5, "Close"],
      closeResponse: [6, "CloseResponse"],
    }),
    DialRequest: message({ protocol: [1, "string"], address: [2, "string"], random: [3, "int64"] }),
    DialResponse: message({ error: [1, "string"], connectId: [2, "int64"] }),
    Data: message({ connectId: [1, "int64"], error: [2, "string"], data: [3, "bytes"] }),
    Close: message({ connectId: [1, "int64"] }),
    CloseResponse: message({}),
  },
}).lookupType("Packet");

/** `who` names the server in errors. */
export async function openGrpcTunnel(
  server: Address,
  target: Address,
  who: string,
  signal: AbortSignal,
): Promise<ByteStream> {
  const socket = await directRoute.socket(server, signal);
  const session = startSession("http://localhost", socket, MAX_DATA_BYTES).on("error", () => {});
  const close = (): void => destroySoon(session, socket);
  try {
    const call = session.request({
      ":method": "POST",
      ":path": "/ProxyService/Proxy",
      "content-type": "application/grpc",
      te: "trailers",
    }).on("error", () => {});
    const packets = packetsOf(call);
    const address = formatAddress(target);
    // The server tells the dials of all its clients apart by this number.
    const random = 1 + Math.floor(Math.random() * 2 ** 52);
    send(call, "dialRequest", { protocol: "tcp", address, random }).catch(() => {});
    const first = await abortable(packets.next().catch(() => undefined), signal);
    const dialled = first?.value?.dialResponse;
    if (!dialled) throw new Error("it does not answer as Konnectivity does with --mode=grpc; check its mode");
    if (dialled.error) {
      throw new QuorateError("unavailable", `${who} could not connect to ${address} (${printable(dialled.error)})`);
    }
    const { connectId } = dialled;
    return {
      read: readerOf(dataOf(packets)),
      async write(bytes: Uint8Array): Promise<number> {
        const data = bytes.subarray(0, MAX_DATA_BYTES);
        await send(call, "data", { connectId, data });
        return data.length;
      },
      // The protocol has no half-close. Without this, a member would never learn that its client has left.
      closeWrite: () => send(call, "closeRequest", { connectId }),
      close,
    };
  } catch (error) {
    close();
    throw error;
  }
}

function send<Kind extends keyof typeof TYPES>(call: ClientHttp2Stream, kind: Kind, body: Packet[Kind]): Promise<void> {
  const bytes = frame(PACKET.encode({ type: TYPES[kind], [kind]: body }).finish());
  return new Promise((resolve, reject) => call.write(bytes, (error) => error ? reject(error) : resolve()));
}

async function* packetsOf(call: ClientHttp2Stream): AsyncGenerator<Packet, undefined> {
  const deframer = new Deframer();
  for await (const chunk of call.iterator({ destroyOnReturn: false })) {
    for (const bytes of deframer.push(chunk)) yield PACKET.decode(bytes) as Packet;
  }
}

async function* dataOf(packets: AsyncIterable<Packet>): AsyncGenerator<Uint8Array> {
  for await (const { data, closeResponse } of packets) {
    if (closeResponse) return;
    if (data?.error) throw new Error(printable(data.error));
    if (data?.data.length) yield data.data;
  }
}
