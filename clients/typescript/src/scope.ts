import { status as Code } from "@grpc/grpc-js";
import { onAbort } from "./abort.js";
import { FourfoldError } from "./errors.js";
import { milliseconds } from "./options.js";

export interface CallOptions {
  /** Fails the call with CANCELLED. */
  signal?: AbortSignal;
  /** Fails the call with DEADLINE_EXCEEDED. It covers all attempts together. */
  timeoutMs?: number;
}

/** Joins what ends a call early: the caller's signal, the timeout and the client's closing. */
export class Scope {
  /** In milliseconds since the epoch. */
  readonly deadline: number | undefined;
  /** The failure that the call is being retried for. */
  lastError: FourfoldError | undefined;
  /** For a pipeline, where a `signal` would be much of a command's cost. */
  onAbort: ((reason: FourfoldError) => void) | undefined;
  readonly #open: Set<Scope>;
  readonly #timer: NodeJS.Timeout | undefined;
  readonly #stopListening: (() => void) | undefined;
  #controller: AbortController | undefined;
  #reason: FourfoldError | undefined;

  /** It is in `open` until it ends. */
  constructor(options: CallOptions, open: Set<Scope>) {
    if (options.timeoutMs !== undefined) {
      const timeoutMs = milliseconds("timeoutMs", options.timeoutMs);
      this.deadline = Date.now() + timeoutMs;
      this.#timer = setTimeout(() => {
        const cause = this.lastError;
        const message = `not done in ${timeoutMs} ms${cause ? `: ${cause.message}` : ""}`;
        this.abort(new FourfoldError(Code.DEADLINE_EXCEEDED, message, { cause }));
      }, timeoutMs);
    }
    const { signal } = options;
    if (signal) {
      this.#stopListening = onAbort(signal, () => {
        const cause: unknown = signal.reason;
        this.abort(new FourfoldError(Code.CANCELLED, "the call was aborted", { cause }));
      });
    }
    this.#open = open.add(this);
  }

  /** Why it was aborted, if it was. */
  get reason(): FourfoldError | undefined {
    return this.#reason;
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.#reason) this.#controller.abort(this.#reason);
    return this.#controller.signal;
  }

  abort(reason: FourfoldError): void {
    if (this.#reason) return;
    this.#reason = reason;
    this.#controller?.abort(reason);
    this.onAbort?.(reason);
  }

  end(): void {
    clearTimeout(this.#timer);
    this.#stopListening?.();
    this.#open.delete(this);
  }
}
