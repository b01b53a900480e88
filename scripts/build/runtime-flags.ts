/** How both kinds of binary start the runtime. */
export const RUNTIME_FLAGS: string[] = [
  "--allow-all",
  // Telling systemd that we are ready needs a datagram socket.
  "--unstable-net",
  // See lib/sys/garbage.ts for the first. Without the second, a busy proxy's young heap grows to over 50 MB, and stays.
  "--v8-flags=--expose-gc,--max-semi-space-size=8",
];
