const TICK_MS = 250;
const QUIET_MS = 1500;
const PROBE_TIMEOUT_MS = 2500;

export interface Watched {
  /** Whether any call waits on the connection. */
  busy(): boolean;
  /** Asks the node for any answer, and returns a way to cancel that. */
  probe(): () => void;
  /** The probe got no answer in time. */
  frozen(): void;
}

/**
 * Tells a frozen node from a slow one. Time is counted in ticks, so that a blocked event loop, which
 * also stops answers being read, counts as one tick. grpc-js's keepalive would blame the node.
 */
export class Liveness {
  readonly #watched: Watched;
  #timer: NodeJS.Timeout | undefined;
  /** It carries over from call to call, or calls with short timeouts would never reach a probe. */
  #silentMs = 0;
  #cancelProbe: (() => void) | undefined;

  constructor(watched: Watched) {
    this.#watched = watched;
  }

  /** Watches until the connection is idle. */
  start(): void {
    this.#timer ??= setInterval(() => this.#tick(), TICK_MS).unref();
  }

  heard(): void {
    this.#silentMs = 0;
    this.#cancelProbe?.();
    this.#cancelProbe = undefined;
  }

  stop(): void {
    clearInterval(this.#timer);
    this.#timer = undefined;
    this.#cancelProbe?.();
    this.#cancelProbe = undefined;
  }

  #tick(): void {
    if (!this.#watched.busy() && !this.#cancelProbe) return this.stop();
    this.#silentMs += TICK_MS;
    if (this.#silentMs >= QUIET_MS + PROBE_TIMEOUT_MS) {
      this.stop();
      this.#watched.frozen();
    } else if (this.#silentMs >= QUIET_MS) {
      this.#cancelProbe ??= this.#watched.probe();
    }
  }
}
