const COLLECT_EVERY_BYTES = 2 * 1024 * 1024;

/**
 * For loops that pass gigabytes through short-lived buffers. V8 lets about 100 MB of those pile up before it looks, so
 * this returns a counter that runs the cheap, young collection every few megabytes. It needs `--expose-gc`.
 */
export function garbageCounter(): (bytes: number) => void {
  const { gc } = globalThis as { gc?: (options: { type: "minor" }) => void };
  let pending = 0;
  return (bytes) => {
    if ((pending += bytes) < COLLECT_EVERY_BYTES) return;
    pending = 0;
    gc?.({ type: "minor" });
  };
}
