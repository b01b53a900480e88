// Unpacks Debian packages without root: apt gets a source list and state folder of its own, and installs nothing.
import { join } from "node:path";
import { onPath, outputOf } from "./store.ts";

export interface DebianPackages {
  packages: string[];
  /** Without a suite, the machine's own is used and the dependencies that it lacks come along. */
  suite?: string;
}

const KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg";

async function machineSuite(): Promise<string> {
  const release = await Deno.readTextFile("/etc/os-release");
  const suite = release.match(/^VERSION_CODENAME=(\w+)/m)?.[1];
  if (!suite || !/^ID=debian$/m.test(release)) throw new Error("this machine does not run Debian");
  return suite;
}

async function machineMirror(suite: string): Promise<string> {
  const format = "$(REPO_URI) $(RELEASE) $(COMPONENT)";
  const targets = await outputOf("apt-get", ["indextargets", "--no-release-info", "--format", format]);
  const mirrors = targets.split("\n").filter((line) => line.endsWith(` ${suite} main`)).map((l) => l.split(" ")[0]);
  // Vendors' repositories reuse Debian's suite names.
  const mirror = mirrors.find((uri) => /\/debian(\/|\.list\/?)?$/.test(uri)) ?? mirrors[0];
  if (!mirror) throw new Error(`apt has no source for Debian ${suite}`);
  return mirror;
}

export async function unpackDebian({ packages, suite }: DebianPackages, destination: string): Promise<void> {
  if (!onPath("apt-get")) throw new Error("this machine has no apt-get");
  const ownSuite = await machineSuite();
  const mirror = await machineMirror(ownSuite);
  const state = await Deno.makeTempDir({ prefix: "quorate-apt-" });
  try {
    for (const folder of ["lists/partial", "cache", "empty", "debs"]) {
      await Deno.mkdir(join(state, folder), { recursive: true });
    }
    const source = `deb [signed-by=${KEYRING}] ${mirror} ${suite ?? ownSuite} main\n`;
    await Deno.writeTextFile(join(state, "sources.list"), source);
    // The machine's update hooks maintain system caches, which this private state must not feed.
    const hooks = "#clear APT::Update::Pre-Invoke;\n#clear APT::Update::Post-Invoke;\n" +
      "#clear APT::Update::Post-Invoke-Success;\n";
    await Deno.writeTextFile(join(state, "apt.conf"), hooks);
    const options = [
      `Dir::Etc::SourceList=${state}/sources.list`,
      `Dir::Etc::SourceParts=${state}/empty`,
      `Dir::State::Lists=${state}/lists`,
      `Dir::Cache=${state}/cache`,
      "Acquire::Languages=none",
      "Acquire::Retries=2",
    ].flatMap((option) => ["-o", option]);
    const debs = join(state, "debs");
    const apt = (...args: string[]): Promise<string> =>
      outputOf("apt-get", ["-c", join(state, "apt.conf"), ...options, ...args], debs);

    await apt("update", "--error-on=any");
    const plan = suite ? "" : await apt("install", "--simulate", "--no-install-recommends", ...packages);
    const dependencies = [...plan.matchAll(/^Inst (\S+)/gm)].map((match) => match[1]);
    await apt("download", ...new Set([...packages, ...dependencies]));
    await Deno.mkdir(destination, { recursive: true });
    for await (const deb of Deno.readDir(debs)) await outputOf("dpkg-deb", ["-x", join(debs, deb.name), destination]);
  } finally {
    await Deno.remove(state, { recursive: true });
  }
}
