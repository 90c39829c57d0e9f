import { ReadRequestSchema, StreamService, type Cursor, type Entry } from "./gen/index.js";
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
  const request = { ...toMessage(ReadRequestSchema, init), onlyMovedCursors: true };
  // A call's first frame has every stream's cursor.
  const cursors = new Map<string, Cursor>();
  const resume = () =>
    cursors.size > 0 ? { ...request, streams: [...cursors.values()] } : request;
  for await (const frame of subscribe(transport, StreamService.method.read, resume, options)) {
    for (const cursor of frame.cursors) cursors.set(cursor.key, cursor);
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
