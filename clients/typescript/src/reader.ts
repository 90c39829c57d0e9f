import { ReadRequestSchema, StreamService, type Entry } from "./gen/index.js";
import { toMessage, type RequestShape } from "./request.js";
import { subscribe, type SubscribeOptions } from "./subscription.js";
import type { Transport } from "./transport.js";

export type ReadEvent =
  | { type: "entry"; key: string; entry: Entry }
  /** Entries up to `trimmedThrough` were removed before the reader got to them. */
  | { type: "gap"; key: string; trimmedThrough: string };

export async function* read(
  transport: Transport,
  init: RequestShape<typeof ReadRequestSchema>,
  options: SubscribeOptions,
): AsyncGenerator<ReadEvent, void> {
  const request = { ...toMessage(ReadRequestSchema, init) };
  for await (const frame of subscribe(
    transport,
    StreamService.method.read,
    () => request,
    options,
  )) {
    request.streams = frame.cursors;
    for (const { key, entries, trimmedThrough } of frame.batches) {
      if (trimmedThrough) yield { type: "gap", key, trimmedThrough };
      for (const entry of entries) {
        if (options.signal?.aborted) return;
        yield { type: "entry", key, entry };
        // Counted here, so that a reconnect asks only for the rest. Zero would mean no limit.
        if (request.limit > 0 && --request.limit === 0n) return;
      }
    }
  }
}
