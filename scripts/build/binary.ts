import { join } from "node:path";
import { repositoryRoot } from "../tools/store.ts";

/** Builds dist/quorate, unless QUORATE_BINARY names the file to use. Exits if the build fails. */
export async function buildUnlessGiven(): Promise<void> {
  if (Deno.env.get("QUORATE_BINARY")) return;
  const args = ["run", "-A", join(repositoryRoot, "scripts/build.ts")];
  const { success, stdout } = await new Deno.Command(Deno.execPath(), { args, stderr: "inherit" }).output();
  console.error(new TextDecoder().decode(stdout).trimEnd());
  if (!success) Deno.exit(1);
}
