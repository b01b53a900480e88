// A wall clock that a test can set, for the processes that get its environment. The machine's own is not touched.
import { dirname } from "node:path";
import { tool } from "../../scripts/tools/tool.ts";

export interface SettableClock {
  env: Record<string, string>;
  /** It is this far ahead from now on. */
  set(seconds: number): void;
}

/** Without `lagS`, each look at the clock reads the file, which is slow. */
export async function settableClock(file: string, { lagS = 0 } = {}): Promise<SettableClock> {
  const program = await tool("faketime");
  const root = program.endsWith("/launch") ? dirname(program) : "";
  const set = (seconds: number): void => {
    Deno.writeTextFileSync(`${file}.new`, `${seconds < 0 ? "" : "+"}${seconds}\n`);
    Deno.renameSync(`${file}.new`, file);
  };
  set(0);
  const env = {
    LD_PRELOAD: `${root}/usr/lib/${Deno.build.arch}-linux-gnu/faketime/libfaketimeMT.so.1`,
    FAKETIME_TIMESTAMP_FILE: file,
    ...lagS > 0 ? { FAKETIME_CACHE_DURATION: `${lagS}` } : { FAKETIME_NO_CACHE: "1" },
    FAKETIME_DONT_FAKE_MONOTONIC: "1",
    FAKETIME_FORCE_MONOTONIC_FIX: "0",
    FAKETIME_DISABLE_SHM: "1",
    NO_FAKE_STAT: "1",
  };
  return { env, set };
}
