const SIGUSR1 = 10;

/** Log rotation sends it. Left to the runtime, it opens a debugger with no login, or ends a compiled file. */
export function ignoreUsr1(): void {
  // The runtime installs its handler only once. With a listener it has done so, and ours then takes its place for good.
  Deno.addSignalListener("SIGUSR1", () => {});
  const { symbols } = Deno.dlopen("libc.so.6", {
    signal: { parameters: ["i32", "pointer"], result: "pointer" },
    getpid: { type: "pointer" },
  });
  // Any harmless function will do. SIG_IGN would pass on to every child.
  symbols.signal(SIGUSR1, symbols.getpid);
}
