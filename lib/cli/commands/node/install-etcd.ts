import { resolve } from "node:path";
import { printable } from "../../../core/text.ts";
import { INSTALL_DIR } from "../../../etcd/installed.ts";
import { installEtcd, parseRelease, parseSha256 } from "../../../node/commands/install/install.ts";
import { defineCommand } from "../../command.ts";
import { dryRunFlag, parsed, text, withDefault } from "../../flags.ts";
import { ROLLING_MS } from "./shared.ts";

export default defineCommand({
  summary: "get a release of etcd, check it, unpack it beside the others, and print etcd's path",
  description: 'It changes no running etcd. "quorate node up" gives a new node the newest of these.',
  args: [{ name: "VERSION", help: "such as 3.6.17" }],
  flags: {
    from: text("URL|FILE", "a tarball, or a mirror of etcd's releases (default: etcd's own, on GitHub)"),
    sha256: parsed("HEX", "the tarball's SHA-256 (default: from the SHA256SUMS beside it)", parseSha256),
    dir: withDefault(text("DIR", "where the release gets its folder"), INSTALL_DIR),
    dryRun: dryRunFlag,
  },
  examples: ["quorate etcd install 3.6.17", "quorate etcd install 3.6.17 --from etcd-v3.6.17-linux-amd64.tar.gz"],
  timeoutMs: ROLLING_MS,
  async run(context, { args, flags }) {
    const version = parseRelease(args[0]);
    const options = { ...flags, ...context.reporting, dir: resolve(flags.dir), env: context.host.env };
    const { changed, path } = await context.reading(installEtcd(version, options));
    context.out.result({ changed, dryRun: flags.dryRun, version, path }, printable(path));
  },
});
