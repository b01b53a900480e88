// The node's process: one session after another, and the answers to commands.
import { resolve } from "node:path";
import { JOURNAL_STOP_MS } from "../../backup/journal/follow.ts";
import { messageOf, QuorateError } from "../../core/errors.ts";
import { tryParseJson, valueAt } from "../../core/json.ts";
import { printable, quote } from "../../core/text.ts";
import { forOwnProgram } from "../../sys/environment.ts";
import type { Logger } from "../../sys/log.ts";
import { keepMemoryOutOfCoreDumps } from "../../sys/processes.ts";
import { feedWatchdog, notifySystemd } from "../../sys/systemd.ts";
import { abortable, onAbort, scope } from "../../sys/time.ts";
import { type ControlHandlers, serveControl } from "../control/server.ts";
import { LocalNode } from "../local/local-node.ts";
import { StatusReporter } from "../local/status.ts";
import type { PassOn } from "../process/child-log.ts";
import { CHILD_STOP_MS, findChild, stopLeftovers } from "../process/child.ts";
import { askProgram, identityOf } from "../process/program.ts";
import { GENTLE_STOP_MS } from "../roles/etcd/turn.ts";
import { failTrial, failureOf } from "../roles/trial.ts";
import { whyNotAccept } from "../rules/change.ts";
import { outlivesSession, type SessionEnding, trialNeverBegan } from "../rules/child.ts";
import { type ChangeRequest, configurationToRun, digestOf, transitions } from "../rules/state.ts";
import { MAX_EXTRA_STOP_MS } from "../settings/etcd-args.ts";
import type { ParseSettings } from "../settings/settings.ts";
import type { NodeStore } from "../state/store.ts";
import { StoreWriter } from "../state/writer.ts";
import { runSession, SessionEnd } from "./session.ts";

/** Beyond the proxy's own `--stop-timeout`. */
export const NODE_STOP_MS = JOURNAL_STOP_MS + GENTLE_STOP_MS + CHILD_STOP_MS + MAX_EXTRA_STOP_MS + 5000;

export interface NodeOptions {
  parse: ParseSettings;
  /** quorate's own file. */
  program: string;
  env: Record<string, string>;
  log: Logger;
  passOn: PassOn;
  signal: AbortSignal;
}

/** The caller holds the node's lock. After "reload" and "new-unit", and after an error, the child still runs. */
export async function runNode(
  store: NodeStore,
  options: NodeOptions,
): Promise<Exclude<SessionEnding, "settings" | "pause">> {
  const { log, env } = options;
  keepMemoryOutOfCoreDumps();
  using _watchdog = feedWatchdog(env, log);
  const path = resolve(options.program);
  const quorate = { path, identity: await identityOf(path), runId: crypto.randomUUID() };
  const status = new StatusReporter(store, log, { ...await store.readStatus().catch(() => undefined), quorate });
  const process = new NodeProcess(store, status, options);
  using listening = scope(undefined);
  onAbort(listening.signal, onAbort(options.signal, () => process.stop()));
  const control = serveControl(store, process, listening.signal, log);
  try {
    return await process.run();
  } catch (error) {
    await status.report("failed", messageOf(error), { kind: failureOf(error).kind });
    throw error;
  } finally {
    listening.abort();
    await control;
  }
}

class NodeProcess implements ControlHandlers {
  #end = new SessionEnd();
  #writer?: StoreWriter;
  /** Of the command that has paused the node. */
  #pause?: { closed: AbortSignal; granted(): void };

  constructor(readonly store: NodeStore, readonly reporter: StatusReporter, readonly options: NodeOptions) {}

  async run(): Promise<Exclude<SessionEnding, "settings" | "pause">> {
    const { reporter } = this;
    for (;;) {
      await this.#withWriter((writer) => this.#runOnce(writer));
      const { why } = this.#end;
      if (why === "stop") return await reporter.report("stopped", "it was told to stop").then(() => why);
      if (why === "reload" || why === "new-unit") {
        await reporter.report("starting", "as a new process");
        if (this.#end.why === why) return why;
        // A stop or a reset has come meanwhile.
        continue;
      }
      this.#end = new SessionEnd();
      if (why === "pause") await this.#sitOutPause();
    }
  }

  async #withWriter(work: (writer: StoreWriter) => Promise<void>): Promise<void> {
    const { store, reporter, options: { log } } = this;
    for (;;) {
      using writer = await StoreWriter.tryOpen(store, log);
      if (writer) return await work(this.#writer = writer).finally(() => this.#writer = undefined);
      if (this.#end.signal.aborted) return;
      await reporter.report("paused", "for a reset");
      await this.#sayReady();
    }
  }

  async #runOnce(writer: StoreWriter): Promise<void> {
    const { store, reporter, options, options: { log } } = this;
    const end = this.#end;
    const running = await findChild(store);
    if (running && trialNeverBegan(running.record, writer.state)) await writer.apply(transitions.requeueTrial);
    try {
      const settings = digestOf(configurationToRun(writer.state, writer.secrets));
      reporter.beginOn(settings);
      const node = await LocalNode.load(writer, options.parse, reporter, log);
      if (!end.signal.aborted) await runSession(node, end, { ...options, onReady: () => this.#sayReady() });
    } catch (error) {
      if (!await failTrial(writer, failureOf(error))) throw error;
    }
    if (!outlivesSession(end.why)) await stopLeftovers(store, log);
  }

  async #sitOutPause(): Promise<void> {
    const { closed, granted } = this.#pause!;
    await this.reporter.report("paused", "for a reset");
    granted();
    await abortable(new Promise<void>((resolve) => onAbort(closed, resolve)), this.#end.signal).catch(() => {});
    this.#pause = undefined;
  }

  #sayReady(): Promise<void> {
    return notifySystemd(this.options.env.NOTIFY_SOCKET, "READY=1", this.options.log);
  }

  #requireWriter(): StoreWriter {
    if (this.#writer && !this.#end.signal.aborted) return this.#writer;
    throw new QuorateError("unavailable", `the node is ${this.reporter.current.state}, and takes no request now`);
  }

  status(): ReturnType<ControlHandlers["status"]> {
    return this.reporter.current;
  }

  async change(request: ChangeRequest): Promise<void> {
    const writer = this.#requireWriter();
    await writer.apply((state) => {
      if ([state.request, state.trial?.change, state.answer].some((each) => each?.id === request.id)) return state;
      const refusal = whyNotAccept(state, request);
      if (refusal) throw new QuorateError("refused", refusal);
      return transitions.acceptRequest(request)(state);
    });
  }

  withdraw(id: string): Promise<void> {
    return this.#requireWriter().apply(transitions.withdrawRequest(id));
  }

  takeNextToken(token: string): Promise<void> {
    return this.#requireWriter().saveNextToken(token);
  }

  pause(closed: AbortSignal): Promise<void> {
    if (this.#pause) throw new QuorateError("refused", "another reset of this node is running");
    const { promise, resolve } = Promise.withResolvers<void>();
    this.#pause = { closed, granted: resolve };
    this.#end.call("pause");
    return promise;
  }

  /** The installed file must first show that it runs here, and can read this folder. That also unpacks it. */
  async reload(): Promise<void> {
    const { store, options: { env } } = this;
    const { path } = this.reporter.current.quorate!;
    const { stdout, stderr } = await askProgram(
      store,
      [path, "node", "status", "--json", "--node-dir", store.path],
      forOwnProgram(env),
    )
      .catch((error) => ({ stdout: "", stderr: messageOf(error) }));
    if (valueAt(tryParseJson(stdout), "running") !== true) {
      const said = printable(stderr.trim().split("\n").at(-1)!.slice(0, 300)) || "it says nothing";
      throw new QuorateError(
        "refused",
        `${quote(path)} cannot run this node (${said}), so the running process goes on`,
      );
    }
    this.#requireWriter();
    this.#end.call("reload");
  }

  stop(): void {
    this.#end.call("stop");
  }
}
