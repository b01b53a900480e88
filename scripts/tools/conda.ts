// Installs conda-forge's packages into the tools folder.
import { join } from "node:path";
import { onPath, outputOf, stored, toolsFolder } from "./store.ts";

/** Gives the folder whose `bin` has the programs. `pip` names PyPI packages for the Python among `specs`. */
export function condaPrefix(name: string, specs: string[], pip: string[] = []): Promise<string> {
  return stored(name, async (prefix) => {
    const micromamba = onPath("micromamba");
    if (!micromamba) throw new Error("micromamba is not on PATH");
    const place = ["--root-prefix", join(toolsFolder, "conda"), "--prefix", prefix];
    const channel = ["--override-channels", "-c", "conda-forge"];
    await outputOf(micromamba, ["create", "--yes", "--quiet", ...place, ...channel, ...specs]);
    if (pip.length > 0) await outputOf(join(prefix, "bin/python"), ["-m", "pip", "install", "--quiet", ...pip]);
  });
}
