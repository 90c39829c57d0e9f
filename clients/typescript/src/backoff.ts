import { setTimeout } from "node:timers/promises";

const FIRST_MS = 25;
const LONGEST_MS = 1000;

/** Waits that double, with jitter so that clients do not come back together. */
export class Backoff {
  #ceilingMs = FIRST_MS;

  /** Returns early if the signal aborts. */
  async wait(signal: AbortSignal, atMostMs = Infinity): Promise<void> {
    const delayMs = Math.min(atMostMs, (this.#ceilingMs * (1 + Math.random())) / 2);
    this.#ceilingMs = Math.min(this.#ceilingMs * 2, LONGEST_MS);
    await setTimeout(delayMs, undefined, { signal }).catch(() => undefined);
  }

  reset(): void {
    this.#ceilingMs = FIRST_MS;
  }
}
