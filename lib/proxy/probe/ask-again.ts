/** They are spread evenly over the time that a member has to answer. */
export const ASKS = 4;

/**
 * Gives the first result of `ask`, which is called again, a few times, while none has come. TCP resends a lost packet
 * after 200 ms, which is too late for a probe, but at once when a later packet shows the gap.
 */
export async function askAgainWhileOverdue<T>(ask: (repeat: number) => Promise<T>, thresholdMs: number): Promise<T> {
  const { promise, resolve, reject } = Promise.withResolvers<T>();
  let timer: ReturnType<typeof setTimeout> | undefined;
  const attempt = (repeat: number): void => {
    ask(repeat).then(resolve, reject);
    if (repeat + 1 < ASKS) timer = setTimeout(() => attempt(repeat + 1), thresholdMs / ASKS);
  };
  attempt(0);
  try {
    return await promise;
  } finally {
    clearTimeout(timer);
  }
}
