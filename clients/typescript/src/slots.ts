import { setImmediate } from "node:timers/promises";
import type { Delivery, TransactionalHandler } from "./consume-options.js";
import { asError } from "./errors.js";
import { formatMs } from "./log.js";
import { Attachments } from "./transaction.js";

export interface SlotOptions {
  concurrency: number;
  maxHandlingMs: number;
  /** A handler has returned, in time or not. */
  onFree(): void;
  /** Every slot is now held by a handler that outlived its signal. */
  onStuck(): void;
}

/** Runs handlers, so many at once and each for so long. */
export class Slots {
  readonly #handler: TransactionalHandler;
  readonly #options: SlotOptions;
  #taken = 0;
  #stuck = 0;

  constructor(handler: TransactionalHandler, options: SlotOptions) {
    this.#handler = handler;
    this.#options = options;
  }

  get full(): boolean {
    return this.#taken === this.#options.concurrency;
  }

  get allStuck(): boolean {
    return this.#stuck === this.#options.concurrency;
  }

  /**
   * Resolves to the failure, if any. At the time limit it does, though the slot stays taken. If the
   * handler succeeds with something attached, it resolves to that, and keeps the slot until `free`.
   */
  run(delivery: Delivery): Promise<Error | Attachments | undefined> {
    const { maxHandlingMs } = this.#options;
    const controller = new AbortController();
    const attachments = new Attachments();
    let state: "running" | "overdue" | "stuck" | "returned" = "running";
    this.#taken++;
    return new Promise((resolve) => {
      const expire = async () => {
        const error = new Error(`the handler ran for over ${formatMs(maxHandlingMs)}`);
        state = "overdue";
        controller.abort(error);
        // A handler that heeds its signal returns meanwhile, and spares the subscription.
        await setImmediate();
        if (state === "overdue") {
          state = "stuck";
          this.#stuck++;
          if (this.allStuck) this.#options.onStuck();
        }
        resolve(error);
      };
      const timer = setTimeout(() => void expire(), maxHandlingMs);
      void this.#call(delivery, controller, attachments).then((failure) => {
        clearTimeout(timer);
        if (state === "running" && !failure && !attachments.empty) return resolve(attachments);
        if (state === "running") resolve(failure);
        if (state === "stuck") this.#stuck--;
        state = "returned";
        this.free();
      });
    });
  }

  free(): void {
    this.#taken--;
    this.#options.onFree();
  }

  async #call(
    delivery: Delivery,
    controller: AbortController,
    transaction: Attachments,
  ): Promise<Error | undefined> {
    // Node makes the signal at its first use, which most handlers are then spared.
    const context = {
      get signal() {
        return controller.signal;
      },
      transaction,
    };
    try {
      await this.#handler(delivery, context);
      return undefined;
    } catch (error) {
      return asError(error);
    } finally {
      transaction.close();
    }
  }
}
