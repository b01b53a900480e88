// Tries a file that a build has made. No etcd is at hand then, so small servers of our own stand in for it.
import { createHash } from "node:crypto";
import { createSecureServer, type ServerHttp2Stream } from "node:http2";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { messageOf } from "../../lib/core/errors.ts";
import { makeCertificate, newPrivateKey } from "../../lib/net/x509.ts";
import { retry } from "../../lib/sys/retry.ts";
import { outputOf } from "../tools/store.ts";

const STEP_MS = 60_000;
const GRPC_PERMISSION_DENIED = "7";

interface Bench {
  folder: string;
  tls: { ca: string; cert: string; key: string };
  /** The connection flags for those. */
  flags: string[];
  command(args: string[]): Deno.Command;
}

/** Throws one line that says what does not work. */
export async function tryBinary(path: string): Promise<void> {
  await using held = new AsyncDisposableStack();
  const folder = held.adopt(await Deno.makeTempDir(), (made) => Deno.remove(made, { recursive: true }));
  const [caKey, key, dates] = [newPrivateKey(), newPrivateKey(), { fromMs: 0, untilMs: Date.now() + 86_400_000 }];
  const ca = await makeCertificate({ key: caKey, commonName: "trial", ...dates });
  const tls = {
    ca,
    key,
    cert: await makeCertificate({ key, hosts: ["127.0.0.1"], ...dates }, { cert: ca, key: caKey }),
  };
  for (const [name, text] of Object.entries(tls)) await Deno.writeTextFile(join(folder, name), text);
  const env = {
    PATH: Deno.env.get("PATH") ?? "",
    HOME: Deno.env.get("HOME") ?? "",
    XDG_CACHE_HOME: folder,
    QUORATE_PRESET: "none",
  };
  const bench: Bench = {
    folder,
    tls,
    flags: [`--cacert=${join(folder, "ca")}`, `--cert=${join(folder, "cert")}`, `--key=${join(folder, "key")}`],
    command: (args) =>
      new Deno.Command(path, {
        args,
        env,
        clearEnv: true,
        stdin: "null",
        stdout: "piped",
        stderr: "piped",
        signal: AbortSignal.timeout(STEP_MS),
      }),
  };
  const steps = { "run a child process": runsChild, "make a call over TLS": callsOverTls, "relay a call": relays };
  for (const [what, step] of Object.entries(steps)) {
    await step(bench).catch((cause) => {
      throw new Error(`the file that it made cannot ${what}: ${messageOf(cause).trim().split("\n").at(-1)}`, { cause });
    });
  }
}

function failureOf({ code, stderr }: Deno.CommandOutput): Error {
  return new Error(new TextDecoder().decode(stderr).trim() || `it ended with exit ${code}`);
}

/** `etcd install` runs tar, and asks what it has unpacked for its version. */
async function runsChild({ folder, command }: Bench): Promise<void> {
  const [archive, target] = [join(folder, "etcd.tar.gz"), join(folder, "installed")];
  await Deno.writeTextFile(join(folder, "etcd"), "#!/bin/sh\necho 'etcd Version: 3.7.0'\n", { mode: 0o755 });
  await outputOf("tar", ["-czf", archive, "etcd"], folder);
  const sha256 = createHash("sha256").update(await Deno.readFile(archive)).digest("hex");
  const output = await command([
    "etcd",
    "install",
    "3.7.0",
    `--from=${archive}`,
    `--sha256=${sha256}`,
    `--dir=${target}`,
  ]).output();
  // Where temporary files cannot be run, it has still tried to.
  const tried = output.success
    ? new TextDecoder().decode(output.stdout).startsWith(target)
    : /cannot be run: permission denied/.test(failureOf(output).message);
  if (!tried) throw failureOf(output);
}

async function callsOverTls({ tls, flags, command }: Bench): Promise<void> {
  const words = crypto.randomUUID();
  const server = createSecureServer({ ...tls, requestCert: true }).on("stream", (stream: ServerHttp2Stream) => {
    const headers = {
      ":status": 200,
      "content-type": "application/grpc",
      "grpc-status": GRPC_PERMISSION_DENIED,
      "grpc-message": words,
    };
    stream.on("error", () => {}).respond(headers, { endStream: true });
  });
  await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
  const endpoint = `--endpoints=https://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const output = await command(["member", "list", endpoint, ...flags]).output().finally(() => server.close());
  if (!failureOf(output).message.includes(words)) throw failureOf(output);
}

async function relays({ folder, command }: Bench): Promise<void> {
  using echo = Deno.listen({ hostname: "127.0.0.1", port: 0 });
  (async () => {
    for await (const each of echo) each.readable.pipeTo(each.writable).catch(() => {});
  })().catch(() => {});
  const path = join(folder, "s");
  const settings = [
    `--endpoints=http://127.0.0.1:${echo.addr.port}`,
    `--listen=unix://${path}`,
    `--state-dir=${folder}`,
  ];
  const proxy = command(["proxy", "--static", "--probe=tcp", ...settings]).spawn();
  const ended = new AbortController();
  const output = proxy.output().then((result) => (ended.abort(failureOf(result)), result));
  try {
    using client = await retry(() => Deno.connect({ transport: "unix", path }), {
      signal: ended.signal,
      when: () => true,
      capMs: 50,
    })
      .catch(() => Promise.reject(ended.signal.reason));
    const [sent, received] = [new TextEncoder().encode("there and back"), new Uint8Array(64)];
    await client.write(sent);
    if (String(received.subarray(0, await client.read(received) ?? 0)) !== String(sent)) {
      throw new Error("the bytes did not come back");
    }
  } finally {
    if (!ended.signal.aborted) proxy.kill("SIGKILL");
    await output;
  }
}
