// A real Prometheus, which scrapes every two seconds.
import { tool } from "../../scripts/tools/tool.ts";
import { freePort } from "./addresses.ts";
import { spawn } from "./process.ts";
import { tempFolder } from "./temp.ts";

export interface Prometheus extends AsyncDisposable {
  /** The values of an instant query. */
  query(expression: string): Promise<number[]>;
}

/** The targets are in the job "quorate". */
export async function startPrometheus(targets: string[]): Promise<Prometheus> {
  await using starting = new AsyncDisposableStack();
  const [folder, address] = [starting.use(tempFolder()), `127.0.0.1:${freePort()}`];
  const config = { scrape_configs: [{ job_name: "quorate", scrape_interval: "2s", static_configs: [{ targets }] }] };
  const server = starting.use(spawn(await tool("prometheus"), [
    `--config.file=${folder.write("prometheus.yml", JSON.stringify(config))}`,
    `--storage.tsdb.path=${folder.file("data")}`,
    `--web.listen-address=${address}`,
  ]));
  await server.waitForLog("ready to receive web requests");
  const started = starting.move();
  return {
    async query(expression) {
      const reply = await (await fetch(`http://${address}/api/v1/query?${new URLSearchParams({ query: expression })}`))
        .json();
      if (reply.status !== "success") throw new Error(`${expression}: ${reply.error}`);
      return reply.data.result.map(({ value }: { value: [number, string] }) => Number(value[1]));
    },
    [Symbol.asyncDispose]: () => started.disposeAsync(),
  };
}
