import { durationFromMs } from "@bufbuild/protobuf/wkt";
import { status as Code } from "@grpc/grpc-js";
import { FourfoldError } from "./errors.js";
import { toFields, type Fields } from "./fields.js";
import type { Field, StreamService } from "./gen/index.js";
import { positiveInteger, refuseUnknown } from "./options.js";
import type { Service } from "./service.js";

export interface ProducerOptions {
  /** The most bytes that may be queued or in flight before senders wait. Defaults to 32 MiB. */
  bufferBytes?: number;
  /** Producers of one name share their deduplication IDs, across restarts. Defaults to "default". */
  name?: string;
}

export interface SendOptions {
  /** Keeps the entry back for this long. It gets its ID only then. Zero is no delay. */
  delayMs?: number;
  /** A repeat within the stream's `deduplicationTime` gets the first entry's ID, and is not added. */
  deduplicationId?: string;
}

const MAX_BATCH_BYTES = 1 << 20;
const MAX_BATCH_ENTRIES = 1000;
/** Counted for each field besides its content, so that tiny entries fill the buffer too. */
const FIELD_OVERHEAD_BYTES = 64;

interface Send {
  key: string;
  fields: Field[];
  delayMs: number;
  deduplicationId: string | undefined;
  bytes: number;
  resolve(id: string): void;
  reject(error: unknown): void;
}

/** Appends entries in order for each key, and batches those that arrive during an append. */
export class Producer {
  readonly #stream: Service<typeof StreamService>;
  readonly #bufferBytes: number;
  readonly #name: string;
  #usedBytes = 0;
  /** Senders that wait for room, in their order of arrival. */
  readonly #blocked = new Set<Send>();
  #onUnblocked: (() => void)[] = [];
  /** A key is here only while it has entries queued or in flight. */
  readonly #queues = new Map<string, Send[]>();
  readonly #unsettled = new Set<Promise<string>>();
  #closed = false;

  constructor(stream: Service<typeof StreamService>, options: ProducerOptions = {}) {
    this.#stream = stream;
    this.#bufferBytes = positiveInteger("bufferBytes", options.bufferBytes ?? 32 << 20);
    this.#name = options.name ?? "default";
  }

  /**
   * Resolves to the entry's ID once it is stored, or with a delay to the handle that `cancelDelayed`
   * takes. Its place in the order is taken at the call.
   */
  async send(key: string, entry: Fields, options: SendOptions = {}): Promise<string> {
    if (this.#closed) throw new Error("the producer is closed");
    const fields = toFields(entry);
    const { delayMs, deduplicationId } = checked(options);
    const bytes =
      Buffer.byteLength(key) + Buffer.byteLength(deduplicationId ?? "") + sizeOf(fields);
    const stored = new Promise<string>((resolve, reject) => {
      const send = { key, fields, delayMs, deduplicationId, bytes, resolve, reject };
      if (this.#blocked.size === 0 && this.#hasRoomFor(send)) this.#enqueue(send);
      else this.#blocked.add(send);
    });
    this.#unsettled.add(stored);
    try {
      return await stored;
    } finally {
      this.#unsettled.delete(stored);
    }
  }

  /** Resolves once no sender waits for room. A loop that does not await `send` awaits this. */
  async ready(): Promise<void> {
    if (this.#blocked.size > 0) await new Promise<void>((wake) => this.#onUnblocked.push(wake));
  }

  /** Resolves once every earlier `send` has settled. Failures go to their senders only. */
  async flush(): Promise<void> {
    await Promise.allSettled(this.#unsettled);
  }

  /** Refuses further entries, and flushes. */
  async close(): Promise<void> {
    this.#closed = true;
    await this.flush();
  }

  /** An entry that is larger than the whole buffer gets it alone. */
  #hasRoomFor({ bytes }: Send): boolean {
    return this.#usedBytes === 0 || this.#usedBytes + bytes <= this.#bufferBytes;
  }

  #enqueue(send: Send): void {
    this.#usedBytes += send.bytes;
    const queue = this.#queues.get(send.key);
    if (queue) {
      queue.push(send);
      return;
    }
    const started = [send];
    this.#queues.set(send.key, started);
    // Deferred, so that a synchronous run of sends makes one batch.
    queueMicrotask(() => void this.#drain(send.key, started));
  }

  async #drain(key: string, queue: Send[]): Promise<void> {
    while (queue.length > 0) {
      const batch = takeBatch(queue);
      await this.#append(key, batch);
      for (const { bytes } of batch) this.#usedBytes -= bytes;
      this.#unblock();
    }
    this.#queues.delete(key);
  }

  async #append(key: string, batch: Send[]): Promise<void> {
    try {
      const { delayMs } = batch[0] as Send;
      const ids = batch.flatMap(({ deduplicationId }) => deduplicationId ?? []);
      const reply = await this.#stream.add({
        key,
        entries: batch.map(({ fields }) => ({ fields })),
        due: delayMs > 0 ? { case: "delay", value: durationFromMs(delayMs) } : undefined,
        deduplication: ids.length > 0 ? { producer: this.#name, ids } : undefined,
      });
      const names = reply.handles.length > 0 ? reply.handles : reply.ids;
      batch.forEach((send, index) => send.resolve(names[index] as string));
    } catch (error) {
      if (batch.length > 1 && mayAcceptPart(error)) {
        const middle = batch.length >> 1;
        await this.#append(key, batch.slice(0, middle));
        await this.#append(key, batch.slice(middle));
      } else {
        for (const send of batch) send.reject(error);
      }
    }
  }

  #unblock(): void {
    for (const send of this.#blocked) {
      if (!this.#hasRoomFor(send)) return;
      this.#blocked.delete(send);
      this.#enqueue(send);
    }
    for (const wake of this.#onUnblocked) wake();
    this.#onUnblocked = [];
  }
}

function checked(options: SendOptions): Pick<Send, "delayMs" | "deduplicationId"> {
  refuseUnknown("send's third argument", options, ["delayMs", "deduplicationId"]);
  const { delayMs = 0, deduplicationId } = options;
  if (!Number.isFinite(delayMs) || delayMs < 0) {
    throw new RangeError(`delayMs must be a finite number, 0 or more, not ${delayMs}`);
  }
  if (deduplicationId !== undefined) {
    if (typeof deduplicationId !== "string" || deduplicationId === "") {
      throw new TypeError("deduplicationId must be a string that is not empty");
    }
    if (delayMs > 0) throw new TypeError("a delayed entry cannot have a deduplicationId");
  }
  return { delayMs: Math.ceil(delayMs), deduplicationId };
}

/** Whether a batch was refused whole, with nothing stored, for only some of its entries. */
function mayAcceptPart(error: unknown): boolean {
  return (
    error instanceof FourfoldError &&
    (error.code === Code.INVALID_ARGUMENT || error.reason === "STREAM_FULL")
  );
}

function takeBatch(queue: Send[]): Send[] {
  let count = 0;
  let bytes = 0;
  for (const send of queue) {
    if (!canShareCall(queue[0] as Send, send)) break;
    bytes += send.bytes;
    if (count === MAX_BATCH_ENTRIES || (count > 0 && bytes > MAX_BATCH_BYTES)) break;
    count++;
  }
  return queue.splice(0, count);
}

/** A call has one delay, and deduplicates all of its entries or none. */
function canShareCall(first: Send, other: Send): boolean {
  const deduplicates = ({ deduplicationId }: Send) => deduplicationId !== undefined;
  return first.delayMs === other.delayMs && deduplicates(first) === deduplicates(other);
}

function sizeOf(fields: Field[]): number {
  let bytes = FIELD_OVERHEAD_BYTES;
  for (const { name, value } of fields) {
    bytes += FIELD_OVERHEAD_BYTES + Buffer.byteLength(name) + Buffer.byteLength(value.value ?? "");
  }
  return bytes;
}
