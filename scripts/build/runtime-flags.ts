/** How both kinds of binary start the runtime. */
export const RUNTIME_FLAGS: string[] = [
  "--allow-all",
  // Telling systemd that we are ready needs a datagram socket.
  "--unstable-net",
  // See lib/sys/garbage.ts.
  "--v8-flags=--expose-gc",
];
