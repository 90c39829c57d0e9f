import type { DescMessage, MessageShape } from "@bufbuild/protobuf";
import { Backoff } from "./backoff.js";
import { isTransient } from "./errors.js";
import { milliseconds } from "./options.js";
import type { RequestShape } from "./request.js";
import type { Method, Transport } from "./transport.js";

export interface SubscribeOptions {
  /** Ends the subscription, with no error. */
  signal?: AbortSignal;
  /** Reconnects after this long without a frame. Defaults to 25 s: heartbeats are 10 s apart. */
  stallTimeoutMs?: number;
  /** Called each time that the server has registered the subscription. */
  onConnect?: () => void;
  /** Called with each failure that the subscription outlives. */
  onError?: (error: Error) => void;
}

/** A server stream that is opened again, with `request()` as it then is, whenever it breaks. */
export async function* subscribe<I extends DescMessage, O extends DescMessage>(
  transport: Transport,
  method: Method<I, O>,
  request: () => RequestShape<I> | Promise<RequestShape<I>>,
  options: SubscribeOptions,
): AsyncGenerator<MessageShape<O>, void> {
  const { signal = new AbortController().signal, onConnect, onError } = options;
  const stallTimeoutMs = milliseconds("stallTimeoutMs", options.stallTimeoutMs ?? 25_000);
  const backoff = new Backoff();
  while (!signal.aborted) {
    try {
      const init = await request();
      let frames = 0;
      for await (const frame of transport.stream(method, init, { signal, stallTimeoutMs })) {
        // The first frame alone does not show health: a stream may fail right after it each time.
        if (frames++ === 0) onConnect?.();
        else backoff.reset();
        yield frame;
      }
      return;
    } catch (error) {
      if (signal.aborted) return;
      if (transport.closed || !isTransient(error)) throw error;
      onError?.(error);
      await backoff.wait(signal);
    }
  }
}
