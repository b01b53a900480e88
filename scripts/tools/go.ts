// Builds the Go modules under tests/peers, each of which pins one real program.
import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { condaPrefix } from "./conda.ts";
import { onPath, outputOf, reasonOf, repositoryRoot, stored } from "./store.ts";

const LEAST_MINOR = 26;

/** The Go on PATH if it is recent enough, else conda-forge's. */
export async function goProgram(): Promise<string> {
  const installed = onPath("go");
  const minor = installed && /go1\.(\d+)/.exec(await outputOf(installed, ["version"]))?.[1];
  if (installed && Number(minor) >= LEAST_MINOR) return installed;
  const prefix = await condaPrefix("go", [`go-nocgo>=1.${LEAST_MINOR}`]).catch((error) => {
    throw new Error(`Go 1.${LEAST_MINOR} or later is not on PATH, and cannot be fetched: ${reasonOf(error)}`);
  });
  return join(prefix, "bin/go");
}

/** Gives the folder that holds the programs. `packages` maps each program's name to its main package. */
export function buildPeer(peer: string, packages: Record<string, string>): Promise<string> {
  const source = join(repositoryRoot, "tests/peers", peer);
  // A new pin, or a change to our own client, is built afresh.
  const hash = createHash("sha256");
  for (const name of readdirSync(source).sort()) hash.update(readFileSync(join(source, name)));
  return stored(`${peer}-${hash.digest("hex").slice(0, 8)}`, async (folder) => {
    const go = await goProgram();
    const env = { CGO_ENABLED: "0", GOTOOLCHAIN: "auto", GOWORK: "off" };
    for (const [name, main] of Object.entries(packages)) {
      await outputOf(go, ["build", "-buildvcs=false", "-ldflags=-s -w", "-o", join(folder, name), main], source, env);
    }
  });
}
