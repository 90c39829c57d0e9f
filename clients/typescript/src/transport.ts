import { fromBinary, toBinary } from "@bufbuild/protobuf";
import type { DescMessage, DescMethod, MessageShape } from "@bufbuild/protobuf";
import { status as Code } from "@grpc/grpc-js";
import { Backoff } from "./backoff.js";
import { asCommand } from "./commands.js";
import type { ConnectOptions } from "./connect-options.js";
import type { Endpoint } from "./endpoint.js";
import { FourfoldError, isConnectionFailure, isTransient } from "./errors.js";
import { CONSOLE, guarded, type Logger } from "./log.js";
import { milliseconds } from "./options.js";
import { withRequestId } from "./request-id.js";
import { toMessage, type RequestShape } from "./request.js";
import { Router } from "./router.js";
import { Scope, type CallOptions } from "./scope.js";

export type Method<I extends DescMessage, O extends DescMessage> = DescMethod & {
  input: I;
  output: O;
};

/** Makes any call from its descriptor, on whichever address works. */
export class Transport {
  readonly log: Logger;
  readonly #retryBudgetMs: number;
  readonly #pipelining: boolean;
  readonly #router: Router;
  readonly #scopes = new Set<Scope>();
  readonly #onClose = new Set<(error: FourfoldError) => void>();
  #closed = false;

  constructor(addresses: readonly string[], options: ConnectOptions) {
    this.log = guarded(options.logger ?? CONSOLE);
    this.#retryBudgetMs = milliseconds("retryBudgetMs", options.retryBudgetMs ?? 60_000);
    this.#pipelining = options.pipelining ?? false;
    this.#router = new Router(addresses, options, this.log);
  }

  get closed(): boolean {
    return this.#closed;
  }

  async unary<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    init: RequestShape<I>,
    options: CallOptions & { once?: boolean } = {},
  ): Promise<MessageShape<O>> {
    const message = withRequestId(toMessage<I>(method.input, init));
    const request = toBinary<I>(method.input, message);
    const command = this.#pipelining && asCommand(method.input, message, request);
    const scope = this.#scope(options);
    let pauseAfter: ((error: unknown) => Promise<void>) | undefined;
    let mayGoDirect = true;
    try {
      for (;;) {
        const endpoint = this.#router.choose(mayGoDirect ? message : undefined);
        try {
          const reply = command
            ? ((await endpoint.command(command, scope)) as MessageShape<O>)
            : fromBinary<O>(method.output, await endpoint.unary(pathOf(method), request, scope));
          this.#router.answered(endpoint);
          return reply;
        } catch (error) {
          if (!scope.reason) this.#noteFailure(endpoint, error);
          if (!scope.reason && this.#router.isDirect(endpoint) && blamesNode(error)) {
            // This is not a retry: the user's addresses have yet to be tried.
            mayGoDirect = false;
            continue;
          }
          if (options.once) throw error;
          pauseAfter ??= this.#retries(scope);
          await pauseAfter(error);
        }
      }
    } finally {
      scope.end();
    }
  }

  /**
   * A server stream, retried only until its first frame, since a new call would repeat that. It is
   * not routed by its key, since the loss of a leader would then fail it.
   */
  async *retriedStream<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    init: RequestShape<I>,
    options: CallOptions = {},
  ): AsyncGenerator<MessageShape<O>, void> {
    const request = toBinary<I>(method.input, toMessage<I>(method.input, init));
    const scope = this.#scope(options);
    const pauseAfter = this.#retries(scope);
    let begun = false;
    try {
      for (;;) {
        const endpoint = this.#router.choose();
        try {
          for await (const frame of endpoint.stream(pathOf(method), request, scope)) {
            begun = true;
            this.#router.answered(endpoint);
            yield fromBinary<O>(method.output, frame);
          }
          return;
        } catch (error) {
          if (!scope.reason) this.#noteFailure(endpoint, error);
          if (begun) throw error;
          await pauseAfter(error);
        }
      }
    } finally {
      scope.end();
    }
  }

  /** One attempt at a server stream. It fails with UNAVAILABLE if a frame takes `stallTimeoutMs`. */
  async *stream<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    init: RequestShape<I>,
    options: CallOptions & { stallTimeoutMs?: number } = {},
  ): AsyncGenerator<MessageShape<O>, void> {
    const message = toMessage<I>(method.input, init);
    const request = toBinary<I>(method.input, message);
    const scope = this.#scope(options);
    const endpoint = this.#router.choose(message);
    const { stallTimeoutMs } = options;
    const watch = () =>
      watchForStall(stallTimeoutMs, () => {
        const error = new FourfoldError(Code.UNAVAILABLE, `no frame in ${stallTimeoutMs} ms`);
        scope.abort(error);
        this.#router.leave(endpoint, error);
      });
    let stopWatching = watch();
    try {
      for await (const frame of endpoint.stream(pathOf(method), request, scope)) {
        // The time that the caller spends on a frame says nothing about the server.
        stopWatching();
        this.#router.answered(endpoint);
        yield fromBinary<O>(method.output, frame);
        stopWatching = watch();
      }
    } catch (error) {
      if (!scope.reason) this.#noteFailure(endpoint, error);
      throw error;
    } finally {
      stopWatching();
      scope.end();
    }
  }

  /** Returns a way to stop listening. */
  onClose(listener: (error: FourfoldError) => void): () => void {
    this.#onClose.add(listener);
    return () => this.#onClose.delete(listener);
  }

  close(): void {
    this.#closed = true;
    for (const scope of this.#scopes) scope.abort(closedError());
    for (const listener of this.#onClose) listener(closedError());
    this.#router.close();
  }

  /** Makes a function that waits until a call's next attempt, or throws if there is to be none. */
  #retries(scope: Scope): (error: unknown) => Promise<void> {
    const backoff = new Backoff();
    let giveUpAt: number | undefined;
    return async (error) => {
      scope.signal.throwIfAborted();
      giveUpAt ??= performance.now() + this.#retryBudgetMs;
      const leftMs = giveUpAt - performance.now();
      if (!isTransient(error) || leftMs <= 0) throw error;
      scope.lastError = error;
      await backoff.wait(scope.signal, leftMs);
    };
  }

  #noteFailure(endpoint: Endpoint, error: unknown): void {
    if (!(error instanceof FourfoldError)) return;
    if (isConnectionFailure(error)) this.#router.leave(endpoint, error);
    else if (error.reason !== undefined) this.#router.answered(endpoint);
  }

  #scope(options: CallOptions): Scope {
    if (this.#closed) throw closedError();
    return new Scope(options, this.#scopes);
  }
}

function blamesNode(error: unknown): boolean {
  return error instanceof FourfoldError && isConnectionFailure(error);
}

function pathOf(method: DescMethod): string {
  return `/${method.parent.typeName}/${method.name}`;
}

function closedError(): FourfoldError {
  return new FourfoldError(Code.CANCELLED, "the client is closed");
}

function watchForStall(timeoutMs: number | undefined, onStall: () => void): () => void {
  if (timeoutMs === undefined) return () => undefined;
  let verdict: NodeJS.Immediate | undefined;
  // Timers run before sockets are read, so after a blocked event loop a frame may be waiting.
  const timer = setTimeout(() => (verdict = setImmediate(onStall)), timeoutMs);
  return () => {
    clearTimeout(timer);
    clearImmediate(verdict);
  };
}
