import type { ConnectOptions } from "./connect-options.js";
import { Endpoint } from "./endpoint.js";
import type { FourfoldError } from "./errors.js";
import { quote, type Logger } from "./log.js";

/** Each call backs off by itself, so without this many calls together would dial without pause. */
const DIAL_GAP_MS = 50;

/** Chooses the connection for new calls, and logs when there ceases to be one that works. */
export class Route {
  readonly #addresses: readonly string[];
  readonly #options: ConnectOptions;
  readonly #log: Logger;
  #index = 0;
  #current: Endpoint;
  /** When each address was last left. */
  readonly #leftAt: number[] = [];
  #down = false;

  constructor(addresses: readonly string[], options: ConnectOptions, log: Logger) {
    if (addresses.length === 0) throw new TypeError("at least one address is required");
    this.#addresses = [...addresses];
    this.#options = options;
    this.#log = log;
    this.#current = this.#open();
  }

  get current(): Endpoint {
    return this.#current;
  }

  answered(endpoint: Endpoint): void {
    if (!this.#down || endpoint !== this.#current) return;
    this.#down = false;
    this.#log.warn(`the connection is back, to ${endpoint.address}`);
  }

  /** Always makes a new connection, since even a lone address may balance over several nodes. */
  leave(endpoint: Endpoint, error: FourfoldError): void {
    // Many calls fail together, and only the first of them may move on.
    if (endpoint !== this.#current || endpoint.closing) return;
    if (!this.#down) {
      this.#log.warn(`lost the connection to ${endpoint.address}: ${quote(error.message)}`);
    }
    this.#down = true;
    this.#leftAt[this.#index] = performance.now();
    this.#index = (this.#index + 1) % this.#addresses.length;
    this.#current = this.#open();
    endpoint.close();
  }

  close(): void {
    this.#current.close();
  }

  #open(): Endpoint {
    const endpoint: Endpoint = new Endpoint(this.#addresses[this.#index] as string, this.#options, {
      dialAt: (this.#leftAt[this.#index] ?? -Infinity) + DIAL_GAP_MS,
      onFrozen: (error) => this.leave(endpoint, error),
    });
    return endpoint;
  }
}
