// A name server for SRV and A records, on port 53 of a loopback address.
import { Buffer } from "node:buffer";
import { createSocket } from "node:dgram";

export interface Zone {
  /** "host:port" targets by name. */
  srv: Record<string, string[]>;
  a: Record<string, string>;
}

const A = 1;
const SRV = 33;
const NO_SUCH_NAME = 3;

const words = (...values: number[]): Buffer => Buffer.from(values.flatMap((value) => [value >> 8, value & 0xff]));

function encodeName(name: string): Buffer {
  return Buffer.from(`${name.split(".").map((label) => String.fromCharCode(label.length) + label).join("")}\0`);
}

function answer(query: Buffer, zone: Zone): Buffer {
  const labels: string[] = [];
  let at = 12;
  for (; query[at] > 0; at += query[at] + 1) labels.push(query.toString("latin1", at + 1, at + 1 + query[at]));
  const name = labels.join(".").toLowerCase();
  const type = query.readUInt16BE(at + 1);
  const records = type === SRV
    ? (zone.srv[name] ?? []).map((target) => target.split(":"))
      .map(([host, port]) => Buffer.concat([words(0, 0, Number(port)), encodeName(host)]))
    : type === A && name in zone.a
    ? [Buffer.from(zone.a[name].split(".").map(Number))]
    : [];
  const flags = 0x8580 | (name in zone.srv || name in zone.a ? 0 : NO_SUCH_NAME);
  return Buffer.concat([
    words(query.readUInt16BE(0), flags, 1, records.length, 0, 0),
    query.subarray(12, at + 5),
    ...records.flatMap((data) => [words(0xc00c, type, 1, 0, 0, data.length), data]),
  ]);
}

export async function startDns(host: string, zone: Zone): Promise<Disposable> {
  const socket = createSocket("udp4");
  socket.on("message", (query, from) => socket.send(answer(query, zone), from.port, from.address));
  await new Promise<void>((resolve, reject) => socket.once("error", reject).bind(53, host, resolve));
  return { [Symbol.dispose]: () => void socket.close() };
}
