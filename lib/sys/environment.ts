// The offline launcher moves variables that would steer the runtime under this prefix.
const SET_ASIDE = "QUORATE_SET_ASIDE_";
const RUNTIME_VARIABLE = /^(DENO_|NODE_)/;
const PROXY_VARIABLE = /^(https?|all|no)_proxy$/i;

/**
 * The environment as the operator set it, for flags and for CMD.
 * It also takes the proxy variables out of the process, because `fetch` would obey them unasked.
 */
export function operatorEnvironment(): Record<string, string> {
  const actual = Deno.env.toObject();
  const launched = actual.QUORATE_LAUNCHED !== undefined;
  const env: Record<string, string> = {};
  for (const [name, value] of Object.entries(actual)) {
    if (PROXY_VARIABLE.test(name)) Deno.env.delete(name);
    if (name.startsWith(SET_ASIDE)) env[name.slice(SET_ASIDE.length)] = value;
    else if (name !== "QUORATE_LAUNCHED" && !(launched && RUNTIME_VARIABLE.test(name))) env[name] = value;
  }
  return env;
}

/** Under the offline launcher, the runtime's own path is that of an unpacked copy. It may be relative. */
export function ownProgram(): string {
  return Deno.env.get("QUORATE_LAUNCHED") ?? Deno.execPath();
}

/** For another start of quorate. A compiled file ends on these before any of our code runs. */
export function forOwnProgram({ NODE_CHANNEL_FD: _, TMPDIR, ...rest }: Record<string, string>): Record<string, string> {
  return TMPDIR?.startsWith("/") ? { ...rest, TMPDIR } : rest;
}
