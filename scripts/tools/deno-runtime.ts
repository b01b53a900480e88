// The official Deno for any architecture, from its makers' npm packages, for the offline build.
import { createHash } from "node:crypto";
import { join } from "node:path";
import type { Architecture } from "../build/architecture.ts";
import { outputOf, reasonOf, stored } from "./store.ts";

const VERSION = "2.9.6";
const PACKAGES: Record<Architecture, { name: string; sha512: string }> = {
  amd64: {
    name: "@deno/linux-x64-glibc",
    sha512: "3md4TKLCuzsLDmfOoC5KN7NAZaxSVkMgm64vg6foD00JBADCpYS2/5QqXfzgnP5ZQz3iLP9vBQJtEgc116OAoQ==",
  },
  arm64: {
    name: "@deno/linux-arm64-glibc",
    sha512: "poqhoH9B3nYloigEMPT5t8HY+wBeiuea1An5Q7fqgJzP0SYmWsoS/oUnWO/pEiA4ofzIBy1Elt/in58xKtxEoQ==",
  },
};

export async function denoRuntime(architecture: Architecture): Promise<string> {
  const { name, sha512 } = PACKAGES[architecture];
  const folder = await stored(`deno-${VERSION}-${architecture}`, async (folder) => {
    await Deno.mkdir(folder);
    const packed = await outputOf("npm", ["pack", "--silent", `${name}@${VERSION}`], folder).catch((error) => {
      throw new Error(`Cannot fetch ${name}@${VERSION}, which takes npm and a network (${reasonOf(error)}).`);
    });
    const archive = join(folder, packed.trim());
    if (createHash("sha512").update(await Deno.readFile(archive)).digest("base64") !== sha512) {
      throw new Error(`${name}@${VERSION} does not have the pinned checksum.`);
    }
    await outputOf("tar", ["-xzf", archive, "--no-same-owner", "--strip-components=1", "package/deno"], folder);
    await Deno.remove(archive);
  });
  return join(folder, "deno");
}
