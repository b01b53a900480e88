// Timers overflow past this, and then fire at once.
const MAX_TIMER_MS = 2 ** 31 - 1;

/** Like `setTimeout` for any length of time. Returns the function that cancels it. */
export function after(ms: number, action: () => void): () => void {
  let timer: ReturnType<typeof setTimeout>;
  const arm = (leftMs: number): void => {
    timer = setTimeout(
      () => leftMs > MAX_TIMER_MS ? arm(leftMs - MAX_TIMER_MS) : action(),
      Math.max(0, Math.min(leftMs, MAX_TIMER_MS)),
    );
  };
  arm(ms);
  return () => clearTimeout(timer);
}

/** Runs `action` when the signal aborts, at once if it has. Returns the function that stops listening. */
export function onAbort(signal: AbortSignal | undefined, action: () => void): () => void {
  if (signal?.aborted) action();
  else signal?.addEventListener("abort", action, { once: true });
  return () => signal?.removeEventListener("abort", action);
}

/** Rejects with the signal's reason when it aborts. */
export async function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  const { promise, resolve } = Promise.withResolvers<void>();
  const cancel = after(ms, resolve);
  try {
    await abortable(promise, signal);
  } finally {
    cancel();
  }
}

/** A sleep for loops that end with their signal: false means stop. */
export function sleepUnlessAborted(ms: number, signal: AbortSignal): Promise<boolean> {
  return sleep(ms, signal).then(() => !signal.aborted, () => false);
}

/** Stops waiting when the signal aborts. The work itself goes on. */
export function abortable<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return work;
  return new Promise<T>((resolve, reject) => {
    const forget = onAbort(signal, () => reject(signal.reason));
    work.then(resolve, reject).finally(forget);
  });
}

export interface Scope extends Disposable {
  signal: AbortSignal;
  abort(reason?: unknown): void;
}

/**
 * A signal that aborts with its parent, after `timeoutMs`, or when the scope is disposed.
 * Unlike `AbortSignal.any`, it leaves nothing behind on a parent that lives for months.
 */
export function scope(parent: AbortSignal | undefined, timeoutMs?: number, timeoutReason?: () => unknown): Scope {
  const controller = new AbortController();
  const forget = onAbort(parent, () => controller.abort(parent?.reason));
  const cancel = timeoutMs === undefined ? undefined : after(timeoutMs, () => controller.abort(timeoutReason?.()));
  const abort = (reason?: unknown): void => {
    forget();
    cancel?.();
    controller.abort(reason ?? "ended");
  };
  return { signal: controller.signal, abort, [Symbol.dispose]: () => abort() };
}

/** Gives work `ms` to end by itself once the signal has aborted, and then stops waiting with the signal's reason. */
export async function withGrace<T>(work: Promise<T>, signal: AbortSignal, ms: number): Promise<T> {
  using limit = scope(undefined);
  const forget = onAbort(signal, () => onAbort(limit.signal, after(ms, () => limit.abort(signal.reason))));
  return await abortable(work, limit.signal).finally(forget);
}

/** For work that comes after a command's own signal has aborted. False if it failed, or took too long. */
export async function tidyUp(
  work: (signal: AbortSignal) => Promise<unknown>,
  limitMs: number = 4000,
): Promise<boolean> {
  using limit = scope(undefined, limitMs);
  return await abortable(work(limit.signal), limit.signal).then(() => true, () => false);
}
