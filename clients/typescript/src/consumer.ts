import { randomUUID } from "node:crypto";
import { setMaxListeners } from "node:events";
import { hostname } from "node:os";
import type { MessageInitShape } from "@bufbuild/protobuf";
import { durationFromMs, durationMs } from "@bufbuild/protobuf/wkt";
import { onAbort } from "./abort.js";
import { asError, FourfoldError } from "./errors.js";
import { StreamService, type EntryBatch, type Field, type GroupPolicySchema } from "./gen/index.js";
import { Membership } from "./membership.js";
import { milliseconds, positiveInteger } from "./options.js";
import { subscribe, type SubscribeOptions } from "./subscription.js";
import type { Transport } from "./transport.js";

export interface Delivery {
  readonly key: string;
  readonly id: string;
  readonly fields: readonly Field[];
  /** How many times the group has handed this entry out, this time included. */
  readonly deliveries: bigint;
}

/** Returning acknowledges the entry, and throwing nacks it. A `FatalError` dead-letters it. */
export type Handler = (delivery: Delivery) => unknown;

export interface ConsumeOptions extends SubscribeOptions {
  keys: readonly string[];
  group: string;
  /** One name for each running consumer. Defaults to the host's name and a random suffix. */
  consumer?: string;
  /** How many handlers may run at once. Defaults to 1. */
  concurrency?: number;
  /** The most entries to hold in each stream. Defaults to 100, or twice `concurrency` if more. */
  maxInFlight?: number;
  /** Creates the streams and the group if they are missing. `start` defaults to "0". */
  createGroup?: { start?: string; policy?: MessageInitShape<typeof GroupPolicySchema> };
  /** How long a failed entry waits for its next delivery, in place of the policy's back-off. */
  retryDelayMs?: number;
  /** Also takes over entries that were nacked, or that another consumer has held this long. */
  claimIdleMs?: number;
}

/** One stream, and the entries of it that are queued, running or being reported. */
interface Source {
  readonly membership: Membership;
  readonly jobs: Map<string, Job>;
  extender?: { periodMs: number; timer: NodeJS.Timeout };
}

interface Job {
  readonly source: Source;
  delivery: Delivery;
  deleted: boolean;
  stage: "queued" | "running" | "reporting";
  /** How many times the server has sent the entry again since the job was made. */
  resends: number;
}

/** One run of a handler over a group, from the subscription to the end of the drain. */
export class Consumer {
  readonly #transport: Transport;
  readonly #options: ConsumeOptions;
  readonly #handler: Handler;
  readonly #name: string;
  readonly #concurrency: number;
  readonly #maxInFlight: number;
  readonly #sources = new Map<string, Source>();
  readonly #queue = new Set<Job>();
  readonly #tasks = new Set<Promise<void>>();
  readonly #stop = new AbortController();
  #running = 0;
  #failure: Error | undefined;
  #onRoom: (() => void) | undefined;

  constructor(transport: Transport, options: ConsumeOptions, handler: Handler) {
    const { group, concurrency = 1, maxInFlight = Math.max(100, 2 * concurrency) } = options;
    this.#transport = transport;
    this.#options = options;
    this.#handler = handler;
    this.#name = options.consumer ?? `${hostname()}-${randomUUID().slice(0, 8)}`;
    this.#concurrency = positiveInteger("concurrency", concurrency);
    this.#maxInFlight = positiveInteger("maxInFlight", maxInFlight);
    // Every nack that is backing off listens to it.
    setMaxListeners(0, this.#stop.signal);
    for (const key of options.keys) {
      const membership = new Membership(transport, {
        key,
        group,
        consumer: this.#name,
        retryDelayMs: options.retryDelayMs && milliseconds("retryDelayMs", options.retryDelayMs),
        stopping: this.#stop.signal,
        onError: (error) => this.#report(error),
      });
      this.#sources.set(key, { membership, jobs: new Map() });
    }
  }

  async run(): Promise<void> {
    const stopListening = onAbort(this.#options.signal, () => this.#halt());
    let connected = false;
    try {
      await this.#createGroups();
      for await (const { batches } of this.#subscribe()) {
        connected = true;
        for (const batch of batches) this.#receive(batch);
        this.#dispatch();
        await this.#room();
      }
    } catch (error) {
      if (!this.#stop.signal.aborted) this.#fail(error);
    }
    stopListening();
    this.#halt();
    await this.#drain(connected);
    if (this.#failure) throw this.#failure;
  }

  async #createGroups(): Promise<void> {
    const { keys, group, createGroup } = this.#options;
    if (!createGroup) return;
    const { start = "0", policy } = createGroup;
    for (const key of keys) {
      const request = { key, group, start, policy, createStream: true };
      await this.#transport
        .unary(StreamService.method.createGroup, request, { signal: this.#stop.signal })
        .catch((error: unknown) => {
          if (!(error instanceof FourfoldError && error.reason === "BUSYGROUP")) throw error;
        });
    }
  }

  #subscribe() {
    const { keys, group, claimIdleMs } = this.#options;
    const request = {
      keys: [...keys],
      group,
      consumer: this.#name,
      maxInFlight: BigInt(this.#maxInFlight),
      claimIdle: claimIdleMs === undefined ? undefined : durationFromMs(claimIdleMs),
    };
    const options = { ...this.#options, signal: this.#stop.signal };
    return subscribe(this.#transport, StreamService.method.readGroup, () => request, options);
  }

  #receive({ key, entries, ackDeadline }: EntryBatch): void {
    const source = this.#sources.get(key);
    if (!source) return;
    if (ackDeadline) this.#extendEvery(source, durationMs(ackDeadline) / 3);
    for (const { id, fields, deliveries, deleted } of entries) {
      const delivery = { key, id, fields, deliveries };
      const held = source.jobs.get(id);
      if (held) {
        Object.assign(held, { delivery, deleted, resends: held.resends + 1 });
      } else {
        const job: Job = { source, delivery, deleted, stage: "queued", resends: 0 };
        source.jobs.set(id, job);
        this.#queue.add(job);
      }
    }
  }

  /** The server's limit is not enough: it sends more in place of entries that others took over. */
  async #room(): Promise<void> {
    const limit = this.#maxInFlight * this.#sources.size;
    while (this.#queue.size > limit && !this.#stop.signal.aborted) {
      await new Promise<void>((wake) => (this.#onRoom = wake));
    }
  }

  #dispatch(): void {
    for (const job of this.#queue) {
      if (this.#running >= this.#concurrency || this.#stop.signal.aborted) break;
      this.#queue.delete(job);
      this.#spawn(this.#process(job));
    }
    this.#onRoom?.();
  }

  async #process(job: Job): Promise<void> {
    const { source, delivery, deleted } = job;
    job.stage = "running";
    this.#running++;
    let failure: Error | undefined;
    try {
      // Always awaited, so that a handler that throws at once cannot re-enter `#dispatch`.
      await (async () => (deleted ? undefined : await this.#handler(delivery)))();
    } catch (error) {
      failure = asError(error);
      this.#report(failure);
    }
    job.stage = "reporting";
    this.#running--;
    this.#dispatch();

    if (!failure) {
      await source.membership.ack(delivery.id);
      source.jobs.delete(delivery.id);
      return;
    }
    // A redelivery can overtake the nack's reply, and looks like a resend from before the nack.
    // Only the server knows which it was.
    let checked = job.resends;
    await source.membership.nack(delivery.id, failure);
    while (checked !== job.resends) {
      checked = job.resends;
      const lost = await source.membership.extend([delivery.id]).catch(() => []);
      if (lost.length === 0) {
        job.stage = "queued";
        this.#queue.add(job);
        this.#dispatch();
        return;
      }
    }
    source.jobs.delete(delivery.id);
  }

  #extendEvery(source: Source, periodMs: number): void {
    if (source.extender?.periodMs === periodMs) return;
    clearInterval(source.extender?.timer);
    let busy = false;
    const tick = () => {
      if (busy) return;
      busy = true;
      this.#spawn(this.#extend(source, periodMs).finally(() => (busy = false)));
    };
    // Entries that came under the old deadline must not wait out a new period.
    if (source.extender) tick();
    source.extender = { periodMs, timer: setInterval(tick, milliseconds("ackDeadline", periodMs)) };
  }

  async #extend(source: Source, periodMs: number): Promise<void> {
    const resends = new Map<string, number>();
    for (const [id, job] of source.jobs) {
      if (job.stage !== "reporting") resends.set(id, job.resends);
    }
    try {
      const timeoutMs = Math.max(periodMs, 1000);
      for (const id of await source.membership.extend([...resends.keys()], timeoutMs)) {
        // Another consumer has it now, unless it came back to this one during the call.
        const job = source.jobs.get(id);
        if (job?.stage === "queued" && job.resends === resends.get(id)) this.#forget(job);
      }
      this.#onRoom?.();
    } catch (error) {
      this.#report(asError(error));
    }
  }

  async #drain(connected: boolean): Promise<void> {
    // Unstarted entries go first, so that others need not wait for this consumer's slowest handler.
    for (const source of this.#sources.values()) {
      const unstarted = [...source.jobs.values()].filter(({ stage }) => stage === "queued");
      for (const job of unstarted) this.#forget(job);
      this.#spawn(source.membership.giveBack(unstarted.map(({ delivery }) => delivery.id)));
    }
    await Promise.all(this.#tasks);
    for (const { extender } of this.#sources.values()) clearInterval(extender?.timer);
    await Promise.all(this.#tasks);
    // After a failure, what is pending may be finished work whose ack was refused.
    if (!connected || this.#failure) return;
    await Promise.all([...this.#sources.values()].map((s) => s.membership.giveBackUnseen()));
  }

  #forget(job: Job): void {
    this.#queue.delete(job);
    job.source.jobs.delete(job.delivery.id);
  }

  #spawn(work: Promise<void>): void {
    const task: Promise<void> = work
      .catch((error: unknown) => this.#fail(error))
      .finally(() => this.#tasks.delete(task));
    this.#tasks.add(task);
  }

  #report(error: Error): void {
    try {
      this.#options.onError?.(error);
    } catch (thrown) {
      this.#fail(thrown);
    }
  }

  #fail(error: unknown): void {
    this.#failure ??= asError(error);
    this.#halt();
  }

  #halt(): void {
    this.#stop.abort();
    this.#onRoom?.();
  }
}
