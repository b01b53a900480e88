// qemu-user and the libraries with which an x86-64 machine runs the arm64 build.
import { join } from "node:path";
import { unpackDebian } from "./debian.ts";
import { reasonOf, stored } from "./store.ts";

export interface Emulator {
  qemu: string;
  /** For QEMU_LD_PREFIX. */
  libraries: string;
}

export async function arm64Emulator(): Promise<Emulator> {
  const packages = ["qemu-user-static", "libc6-arm64-cross", "libgcc-s1-arm64-cross"];
  const folder = await stored("qemu-arm64", async (folder) => {
    await unpackDebian({ packages, suite: "bookworm" }, folder);
    // The other architectures' emulators take 350 MB.
    for await (const { name } of Deno.readDir(join(folder, "usr/bin"))) {
      if (name !== "qemu-aarch64-static") await Deno.remove(join(folder, "usr/bin", name));
    }
  }).catch((error) => {
    throw new Error(`Cannot fetch Debian's ${packages.join(", ")} (${reasonOf(error)}).`);
  });
  return { qemu: join(folder, "usr/bin/qemu-aarch64-static"), libraries: join(folder, "usr/aarch64-linux-gnu") };
}
