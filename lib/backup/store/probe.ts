import { Buffer } from "node:buffer";
import { QuorateError } from "../../core/errors.ts";
import { Scratch } from "./scratch.ts";
import type { Store } from "./store.ts";

/** Writes a small file, and reads, lists and deletes it, as saving and pruning will. */
export async function proveWritable(store: Store, node: string, tempDir: string): Promise<void> {
  const name = `.quorate-${node}-${crypto.randomUUID().slice(0, 8)}.probe`;
  await using file = await Scratch.create(store.s3 ? tempDir : store.location, node, !store.s3, { usesReserve: true });
  await file.append(Buffer.from(name));
  await file.finish();
  await store.put(name, file);
  try {
    await store.list((each) => each === name);
    if (Buffer.from(await store.readSmall(name, name.length) ?? []).toString() === name) return;
    throw new QuorateError("failed", `${store.location} does not give back what was written to it`);
  } finally {
    // A bucket that keeps whatever it is given still takes backups, and each pruning says that it fails.
    await store.remove(name).catch(() => {});
  }
}
