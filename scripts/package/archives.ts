// The tarball and the .deb of one architecture. The same sources and date give the same bytes.
import { createHash } from "node:crypto";
import { join } from "node:path";
import manifest from "../../deno.json" with { type: "json" };
import { NODE_UNIT, nodeUnit } from "../../lib/node/service/unit.ts";
import type { Architecture } from "../build/architecture.ts";
import { outputOf } from "../tools/store.ts";
import { packagedFile, type Tree, writeTree } from "./contents.ts";

export interface Release {
  architecture: Architecture;
  /** Paths are below the prefix, and include bin/quorate. */
  files: Tree;
  date: Date;
}

function unitFiles(prefix: string, bin: string): Tree {
  const units = ["quorate.service", "quorate-maintenance-end.service"]
    .map((name) => [name, packagedFile(name).replace("=/usr/bin/", `=${bin}/`)]);
  const all = [...units, [NODE_UNIT, nodeUnit(`${bin}/quorate`)]];
  return Object.fromEntries(all.map(([name, text]) => [`${prefix}lib/systemd/system/${name}`, text]));
}

/** Unpacks over /usr/local with --strip-components=1. Returns its name in `output`. */
export async function makeTarball(
  { architecture, files, date }: Release,
  work: string,
  output: string,
): Promise<string> {
  const top = `quorate-${manifest.version}-linux-${architecture}`;
  await writeTree(join(work, top), {
    ...files,
    ...unitFiles("", "/usr/local/bin"),
    "share/doc/quorate/quorate.default": packagedFile("quorate.default"),
  });
  const fixed = ["--sort=name", "--owner=0", "--group=0", "--numeric-owner", `--mtime=${date.toISOString()}`];
  await outputOf("tar", [...fixed, "-czf", join(output, `${top}.tar.gz`), top], work);
  return `${top}.tar.gz`;
}

function control(architecture: Architecture, installed: Tree): string {
  const kibibytes = Object.values(installed).reduce((sum, content) => sum + Math.ceil(content.length / 1024), 0);
  return [
    "Package: quorate",
    `Version: ${debianVersion()}`,
    `Architecture: ${architecture}`,
    "Maintainer: The quorate maintainers <quorate@localhost>",
    `Installed-Size: ${kibibytes}`,
    "Depends: libc6 (>= 2.27), libgcc-s1 | libgcc1",
    "Section: admin",
    "Priority: optional",
    "Description: local etcd proxy and cluster tools",
    " One etcd address that survives its members, and commands for membership,",
    " maintenance and backups. The service is installed but not enabled.",
    "",
  ].join("\n");
}

/** To dpkg, only a tilde puts 1.0.0-rc.1 before 1.0.0. */
function debianVersion(): string {
  return manifest.version.replace("-", "~");
}

/** Returns its name in `output`. */
export async function makeDeb({ architecture, files, date }: Release, work: string, output: string): Promise<string> {
  const debianPath = (path: string): string => `usr/${path.replace("zsh/site-functions", "zsh/vendor-completions")}`;
  const installed: Tree = {
    ...Object.fromEntries(Object.entries(files).map(([path, content]) => [debianPath(path), content])),
    ...unitFiles("usr/", "/usr/bin"),
  };
  const sums = Object.entries(installed)
    .map(([path, content]) => `${createHash("md5").update(content).digest("hex")}  ${path}\n`);
  const tree = join(work, `deb-${architecture}`);
  await writeTree(tree, {
    ...installed,
    "etc/default/quorate": packagedFile("quorate.default"),
    "DEBIAN/conffiles": "/etc/default/quorate\n",
    "DEBIAN/control": control(architecture, installed),
    "DEBIAN/md5sums": sums.join(""),
    ...Object.fromEntries(["postinst", "prerm", "postrm"].map((name) => [`DEBIAN/${name}`, packagedFile(name)])),
  });
  const name = `quorate_${manifest.version}_${architecture}.deb`;
  const epoch = `SOURCE_DATE_EPOCH=${Math.floor(date.getTime() / 1000)}`;
  await outputOf("env", [epoch, "dpkg-deb", "--root-owner-group", "-Zgzip", "--build", tree, join(output, name)]);
  return name;
}
