import { basename, dirname, resolve } from "node:path";
import { QuorateError } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import { type AccessSettings, NODE_DIR, type PresetName } from "../access.ts";
import { type Environment, foreign, isFlag, own } from "../choose.ts";
import { hasRancherServer, rancherLayout, whichRancher } from "./k3s.ts";
import { hasKubeadm, KUBEADM_DIR, kubeadmLayout } from "./kubeadm.ts";
import { isPresent, type Layout } from "./layout.ts";
import { findNodeDir, hasNode, nodeLayout } from "./node.ts";

export interface Preset {
  name: Exclude<PresetName, "none">;
  dir: string;
  /** The operator asked for it, by `--preset` or `--preset-dir`. */
  named: boolean;
  /** A node that only its service's unit tells of. */
  byService?: boolean;
}

const USUAL_DIRS: Record<Exclude<Preset["name"], "node">, string> = {
  kubeadm: KUBEADM_DIR,
  k3s: "/var/lib/rancher/k3s",
  rke2: "/var/lib/rancher/rke2",
};

/** The preset that was named, or else each one that is installed. A managed node wins over the others, unless
 * only its service tells where it is. */
export async function findPresets(
  settings: Pick<AccessSettings, "preset" | "presetDir" | "nodeDir">,
  env: Environment,
): Promise<Preset[]> {
  const givenNodeDir = settings.nodeDir ?? foreign(env, "QUORATE_NODE_DIR")?.value;
  if (isFlag(own(settings, "nodeDir", env))) return [{ name: "node", dir: resolve(givenNodeDir!), named: true }];
  const dir = settings.presetDir === undefined ? undefined : dataFolder(settings.presetDir);
  if (settings.preset === "none") {
    const overruled = isFlag(own(settings, "presetDir", env)) && !isFlag(own(settings, "preset", env));
    if (!overruled) return [];
  } else if (settings.preset !== undefined) {
    const name = settings.preset;
    return [{
      name,
      dir: dir ?? (name === "node" ? resolve(givenNodeDir ?? await findNodeDir()) : USUAL_DIRS[name]),
      named: true,
    }];
  }
  const nodeDir = dir ?? resolve(givenNodeDir ?? NODE_DIR);
  if (await hasNode(nodeDir)) return [{ name: "node", dir: nodeDir, named: dir !== undefined }];
  const candidates: Preset[] = dir === undefined
    ? Object.entries(USUAL_DIRS).map(([name, dir]) => ({ name: name as Preset["name"], dir, named: false }))
    : [{ name: "kubeadm", dir, named: true }, { name: await whichRancher(dir), dir, named: true }];
  const installed = await Promise.all(
    candidates.map(({ name, dir }) => name === "kubeadm" ? hasKubeadm(dir) : hasRancherServer(dir)),
  );
  if (dir !== undefined && !installed.includes(true)) {
    throw new QuorateError(
      "usage",
      `--preset-dir ${
        quote(dir)
      } holds no files of kubeadm, k3s or RKE2, nor a managed node; give a folder like ${KUBEADM_DIR}`,
    );
  }
  if (installed.includes(true) || givenNodeDir !== undefined) return candidates.filter((_, index) => installed[index]);
  const served = await findNodeDir();
  return await hasNode(served) ? [{ name: "node", dir: served, named: false, byService: true }] : [];
}

/** `bootstrap --dir` takes k3s's `server` folder, so people give that here too. */
function dataFolder(path: string): string {
  const folder = resolve(path);
  return basename(folder) === "server" ? dirname(folder) : folder;
}

/** For when something must come from the preset, so that a guess between two could reach the wrong cluster. */
export function onlyPreset(presets: Preset[]): Preset | undefined {
  if (presets.length <= 1) return presets[0];
  const found = presets.map(({ name, dir }) => `${name} (${dir})`).join(" and ");
  throw new QuorateError("usage", `${found} are installed; choose one with --preset, or give --preset none`);
}

export async function readLayout({ name, dir }: Preset, signal: AbortSignal): Promise<Layout> {
  if (!await isPresent(dir)) {
    throw new QuorateError("usage", `the ${name} preset's folder ${quote(dir)} does not exist; give --preset-dir`);
  }
  if (name === "node") return await nodeLayout(dir);
  return name === "kubeadm" ? kubeadmLayout(dir) : rancherLayout(name, dir, signal);
}
