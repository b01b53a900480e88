// Loaded into the soak's proxy. On SIGUSR2 it collects all garbage, and prints the bytes that are left.
const { gc } = globalThis as unknown as { gc(): void };

Deno.addSignalListener("SIGUSR2", () => {
  // What the first collection finalizes, the second frees.
  gc();
  gc();
  const { heapUsed, external } = Deno.memoryUsage();
  console.log(`heap ${heapUsed + external}`);
});
