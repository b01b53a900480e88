const COLLECT_EVERY_BYTES = 2 * 1024 * 1024;
const COLLECT_ALL_EVERY_BYTES = 32 * 1024 * 1024;
const MAX_SMALL_HEAP_BYTES = 64e6;

const { gc } = globalThis as { gc?: (options: Record<string, string>) => void };

/**
 * For loops that pass gigabytes through short-lived buffers. V8 lets about 100 MB of those pile up before it looks, so
 * this returns a counter that runs the cheap, young collection every few megabytes. It needs `--expose-gc`.
 */
export function garbageCounter(): (bytes: number) => void {
  return collectEvery(COLLECT_EVERY_BYTES, "minor");
}

/**
 * For loops whose garbage only a full collection frees, which V8 puts off while the heap is large. The runtime keeps its
 * copy of each HTTP/2 request until then, and does not tell V8 of it.
 */
export function oldGarbageCounter(): (bytes: number) => void {
  return collectEvery(COLLECT_ALL_EVERY_BYTES, "major");
}

function collectEvery(limitBytes: number, type: "minor" | "major"): (bytes: number) => void {
  let pending = 0;
  return (bytes) => {
    if ((pending += bytes) < limitBytes) return;
    pending = 0;
    gc?.({ type });
  };
}

/**
 * For a process that runs for months. V8 and malloc keep what a busy minute took, unless they are asked. With a large
 * heap the pause would be felt by clients.
 */
export function releaseMemory(): void {
  if (Deno.memoryUsage().heapUsed > MAX_SMALL_HEAP_BYTES) return;
  gc?.({ type: "major", execution: "sync", flavor: "last-resort" });
  const libc = Deno.dlopen("libc.so.6", { malloc_trim: { parameters: ["usize"], result: "i32" } });
  libc.symbols.malloc_trim(0n);
  libc.close();
}
