// A real tinyproxy, with a TLS port and a Unix socket in front of it, since it has neither.
import { connect, createServer, type Server, type Socket } from "node:net";
import tls from "node:tls";
import { tool } from "../../scripts/tools/tool.ts";
import { freePort } from "./addresses.ts";
import { createAuthority, readPems } from "./pki.ts";
import { type Child, spawn } from "./process.ts";
import { tempFolder } from "./temp.ts";

export interface Egress extends AsyncDisposable {
  url: string;
  child: Child;
  /** quorate's flags for each way to reach it. */
  flags: Record<"http" | "https" | "unix", string[]>;
}

/** It allows CONNECT to port 2379 only. `settings` are more lines for its configuration. */
export async function startEgress(settings: string[] = []): Promise<Egress> {
  await using cleanup = new AsyncDisposableStack();
  const folder = cleanup.use(tempFolder());
  const port = freePort();
  const config = [`Port ${port}`, "Listen 127.0.0.1", "ConnectPort 2379", "LogLevel Info", ...settings];
  const child = cleanup.use(
    spawn(await tool("tinyproxy"), ["-d", "-c", folder.write("conf", `${config.join("\n")}\n`)]),
  );
  await child.waitFor("tinyproxy's port", async () => ((await Deno.connect({ port })).close(), true));

  const sockets = new Set<Socket>();
  const forward = (client: Socket): void => {
    const upstream = connect(port, "127.0.0.1");
    for (const [from, to] of [[client, upstream], [upstream, client]]) {
      sockets.add(from);
      from.on("error", () => to.destroy()).pipe(to);
    }
  };
  const listen = (server: Server, address: object): Promise<void> => {
    cleanup.defer(() => void server.close());
    return new Promise((resolve) => server.listen(address, resolve));
  };
  cleanup.defer(() => sockets.forEach((socket) => socket.destroy()));
  const authority = await createAuthority(folder.path, "egress-ca");
  const serving = readPems(await authority.issue("egress", { hosts: ["127.0.0.1"], usage: "server" }));
  const { ca, cert, key } = await authority.issue("client", { usage: "client" });
  const tlsPort = freePort();
  await listen(tls.createServer({ ...serving, requestCert: true }, forward), { host: "127.0.0.1", port: tlsPort });
  await listen(createServer(forward), { path: folder.file("egress.sock") });

  const url = `http://127.0.0.1:${port}`;
  const flags = {
    http: ["--egress-proxy", url],
    https: [
      "--egress-proxy",
      `https://127.0.0.1:${tlsPort}`,
      "--egress-cacert",
      ca,
      "--egress-cert",
      cert,
      "--egress-key",
      key,
    ],
    unix: ["--egress-proxy", `unix://${folder.file("egress.sock")}`],
  };
  const owned = cleanup.move();
  return { url, child, flags, [Symbol.asyncDispose]: () => owned.disposeAsync() };
}
