/** Runs `listener` when the signal aborts, or now if it has. Returns a way to stop listening. */
export function onAbort(signal: AbortSignal | undefined, listener: () => void): () => void {
  if (signal?.aborted) listener();
  else signal?.addEventListener("abort", listener, { once: true });
  return () => signal?.removeEventListener("abort", listener);
}

/** Waits for a promise, but throws the signal's reason as soon as it aborts. */
export async function unlessAborted(promise: Promise<void>, signal: AbortSignal): Promise<void> {
  let stopListening: (() => void) | undefined;
  const aborted = new Promise<void>((resolve) => (stopListening = onAbort(signal, resolve)));
  try {
    await Promise.race([promise, aborted]);
  } finally {
    stopListening?.();
  }
  signal.throwIfAborted();
}
