import { randomUUID } from "node:crypto";
import { durationFromMs } from "@bufbuild/protobuf/wkt";
import { Backoff } from "./backoff.js";
import { FourfoldError, isTransient } from "./errors.js";
import { BatchService, NackMode, StreamService } from "./gen/index.js";
import type { Attachments } from "./transaction.js";
import type { Transport } from "./transport.js";

const MAX_IDS_PER_CALL = 10_000;
const MAX_REASON_BYTES = 1024;
const MAX_SWEEPS = 10;
const LEAVE_TIMEOUT_MS = 5000;

const { ack, deleteConsumer, extend, listPending, nack } = StreamService.method;
const { transact } = BatchService.method;

export interface MembershipOptions {
  key: string;
  group: string;
  consumer: string;
  /** Until this aborts, acks and nacks go on past the retry budget. */
  stopping: AbortSignal;
  onError: (error: Error) => void;
}

export interface Failure {
  reason: string;
  fatal?: boolean;
  /** In place of the policy's back-off. */
  delayMs?: number;
}

/** What one consumer tells the server about the entries that it holds in one stream. */
export class Membership {
  readonly #transport: Transport;
  readonly #options: MembershipOptions;
  readonly #identity: { key: string; group: string; consumer: string };
  #nextAck: { ids: string[]; done: Promise<void> } | undefined;
  #lastAck: Promise<unknown> = Promise.resolve();

  constructor(transport: Transport, options: MembershipOptions) {
    this.#transport = transport;
    this.#options = options;
    this.#identity = { key: options.key, group: options.group, consumer: options.consumer };
  }

  /** One Ack is in flight at a time, and the IDs that arrive meanwhile make the next. */
  ack(id: string): Promise<void> {
    if (!this.#nextAck) {
      const ids: string[] = [];
      const done = this.#lastAck.then(async () => {
        this.#nextAck = undefined;
        const { key, group } = this.#identity;
        for (const chunk of chunks(ids)) {
          await this.#insist(() => this.#transport.unary(ack, { key, group, ids: chunk }));
        }
      });
      this.#nextAck = { ids, done };
      this.#lastAck = done.catch(() => undefined);
    }
    this.#nextAck.ids.push(id);
    return this.#nextAck.done;
  }

  /** Sends a transaction with its entry's acknowledgement. Returns the server's refusal, if any. */
  async commit(id: string, attached: Attachments): Promise<FourfoldError | undefined> {
    const { key, group } = this.#identity;
    const request = {
      conditions: [{ held: { ...this.#identity, ids: [id] } }, ...attached.conditions],
      commands: [...attached.commands, { streamAck: { key, group, ids: [id] } }],
      // Fixed here, since it must outlast one retry budget.
      requestId: randomUUID(),
    };
    try {
      await this.#insist(() => this.#transport.unary(transact, request));
      return undefined;
    } catch (error) {
      if (isTransient(error) || !(error instanceof FourfoldError)) throw error;
      return error;
    }
  }

  async nack(id: string, { reason, fatal, delayMs }: Failure): Promise<void> {
    const request = {
      ...this.#identity,
      ids: [id],
      mode: fatal ? NackMode.FATAL : NackMode.FAIL,
      reason: truncate(reason, MAX_REASON_BYTES),
      delay: delayMs === undefined ? undefined : durationFromMs(delayMs),
      // Fixed here, since it must outlast one retry budget.
      requestId: randomUUID(),
    };
    await this.#insist(() => this.#transport.unary(nack, request));
  }

  /** Returns the IDs that this consumer no longer holds. */
  async extend(ids: string[], leaseMs: number, timeoutMs?: number): Promise<string[]> {
    const lost = [];
    for (const chunk of chunks(ids)) {
      const request = { ...this.#identity, ids: chunk, ackDeadline: durationFromMs(leaseMs) };
      lost.push(...(await this.#transport.unary(extend, request, { timeoutMs })).lostIds);
    }
    return lost;
  }

  async giveBack(ids: string[], delayMs = 0): Promise<void> {
    // With no delay, a group that has no policy would leave them waiting for a claim.
    const release = { ...this.#identity, mode: NackMode.SILENT, delay: durationFromMs(delayMs) };
    for (const chunk of chunks(ids)) {
      const request = { ...release, ids: chunk, requestId: randomUUID() };
      await this.#insist(() => this.#transport.unary(nack, request));
    }
  }

  /** Gives back what the server sent while the subscription was closing, which never arrived. */
  async giveBackUnseen(): Promise<void> {
    // Node can send the cancellation after our nacks, and the server then delivers those entries again.
    // A read would miss a delivery that is being synced, so this write, of no entry, goes behind it.
    await this.ack("0-0");
    for (let sweep = 0; sweep < MAX_SWEEPS; sweep++) {
      const { entries } = await this.#insist(() =>
        this.#transport.unary(listPending, this.#identity),
      );
      if (entries.length === 0) return;
      await this.giveBack(entries.map(({ id }) => id));
    }
  }

  /** Deletes the consumer, unless it holds entries, which a group with no policy would drop. */
  async leave(): Promise<void> {
    const options = { timeoutMs: LEAVE_TIMEOUT_MS };
    await this.#transport.unary(deleteConsumer, { ...this.#identity, onlyIfEmpty: true }, options);
  }

  /** An outcome that was dropped would take up one of the consumer's places on the server. */
  async #insist<Reply>(call: () => Promise<Reply>): Promise<Reply> {
    const { stopping, onError } = this.#options;
    const backoff = new Backoff();
    for (;;) {
      try {
        return await call();
      } catch (error) {
        if (stopping.aborted || this.#transport.closed || !isTransient(error)) throw error;
        onError(error);
        await backoff.wait(stopping);
      }
    }
  }
}

function* chunks(ids: string[]): Generator<string[]> {
  for (let start = 0; start < ids.length; start += MAX_IDS_PER_CALL) {
    yield ids.slice(start, start + MAX_IDS_PER_CALL);
  }
}

/** Cuts between characters, since `encodeInto` writes only whole ones. */
function truncate(text: string, maxBytes: number): string {
  return text.slice(0, new TextEncoder().encodeInto(text, new Uint8Array(maxBytes)).read);
}
