/** How both kinds of binary start the runtime. Telling systemd that we are ready needs a datagram socket: unstable-net. */
export const RUNTIME_FLAGS: string[] = ["--allow-all", "--unstable-net"];
