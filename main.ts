import { SIGNAL_EXIT_CODES } from "./lib/cli/exit-codes.ts";
import type { Host, OutputStream } from "./lib/cli/host.ts";
import { run } from "./lib/cli/run.ts";
import { Interrupted } from "./lib/core/errors.ts";
import { makeBlocking } from "./lib/sys/descriptors.ts";
import { forOwnProgram, operatorEnvironment, ownProgram } from "./lib/sys/environment.ts";
import { ignoreUsr1 } from "./lib/sys/signals.ts";

function outputStream(stream: typeof Deno.stdout, fd: number): OutputStream {
  makeBlocking(fd);
  return {
    isTerminal: stream.isTerminal(),
    write(bytes: Uint8Array): void {
      for (let sent = 0; sent < bytes.length;) sent += stream.writeSync(bytes.subarray(sent));
    },
    async writeInBackground(bytes: Uint8Array): Promise<void> {
      for (let sent = 0; sent < bytes.length;) sent += await stream.write(bytes.subarray(sent));
    },
  };
}

const stop = new AbortController();
for (const signal of ["SIGINT", "SIGTERM"] as const) {
  Deno.addSignalListener(signal, () => {
    // The first signal asks for an orderly end; the second does not wait for it.
    if (stop.signal.aborted) Deno.exit(SIGNAL_EXIT_CODES[signal]);
    stop.abort(new Interrupted(signal));
  });
}

ignoreUsr1();

const env = operatorEnvironment();
const following: string[][] = [];
const host: Host = {
  program: ownProgram(),
  args: Deno.args,
  env,
  stdin: Deno.stdin,
  stdout: outputStream(Deno.stdout, 1),
  stderr: outputStream(Deno.stderr, 2),
  stop: stop.signal,
  onHangup(action: () => void): () => void {
    Deno.addSignalListener("SIGHUP", action);
    return () => Deno.removeSignalListener("SIGHUP", action);
  },
  runNext: (argv: string[]): void => void following.push(argv),
};
const code = await run(host);
const next = following.pop();
if (!next) Deno.exit(code);
const { replaceProcess } = await import("./lib/sys/processes.ts");
// The next program would never hear of a signal that has come meanwhile.
if (stop.signal.aborted) Deno.exit(await run({ ...host, args: next.slice(1) }));
// Nor does a compiled file start in a folder that has been deleted. A node's paths are all absolute.
Deno.chdir("/");
replaceProcess(next, forOwnProgram(env));
console.error(`error: cannot run ${next[0]}`);
Deno.exit(1);
