import { orUndefined } from "../core/errors.ts";

/** Changes at each boot of this machine. A container shares the kernel's ID, and gets a new /run. */
export function bootId(): string | undefined {
  return orUndefined(() => {
    const kernel = Deno.readTextFileSync("/proc/sys/kernel/random/boot_id").trim();
    return `${kernel} ${Deno.statSync("/run").birthtime?.getTime() ?? ""}`.trim();
  });
}
