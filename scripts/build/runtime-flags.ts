/** How both kinds of binary start the runtime. */
export const RUNTIME_FLAGS: string[] = ["--allow-all"];
