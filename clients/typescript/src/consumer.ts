import { setMaxListeners } from "node:events";
import { durationFromMs } from "@bufbuild/protobuf/wkt";
import { onAbort } from "./abort.js";
import { Backlog, MAX_WAIT_MS } from "./backlog.js";
import {
  settingsOf,
  type ConsumeOptions,
  type Settings,
  type TransactionalHandler,
} from "./consume-options.js";
import { asError } from "./errors.js";
import { StreamService } from "./gen/index.js";
import { CLAIM_IDLE_MS, Holdings, type Job, type Shared } from "./holdings.js";
import { formatMs, quote, type Logger } from "./log.js";
import { Slots } from "./slots.js";
import { subscribe } from "./subscription.js";
import { Attachments } from "./transaction.js";
import type { Transport } from "./transport.js";

const STALL_WARNING_GAP_MS = 30_000;

/** One run of a handler over a group, from the subscription to the end of the drain. */
export class Consumer {
  readonly #transport: Transport;
  readonly #log: Logger;
  readonly #options: ConsumeOptions;
  readonly #settings: Settings;
  readonly #label: string;
  readonly #slots: Slots;
  readonly #streams = new Map<string, Holdings>();
  readonly #backlog = new Backlog<Job>((jobs) => this.#giveBackStale(jobs));
  readonly #tasks = new Set<Promise<void>>();
  readonly #stop = new AbortController();
  /** Aborts at the stop, and whenever every slot is stuck. */
  #subscription = new AbortController();
  #connected = false;
  #failure: Error | undefined;
  #warnedAt = -Infinity;
  #onChange: (() => void) | undefined;

  constructor(transport: Transport, options: ConsumeOptions, handler: TransactionalHandler) {
    const settings = settingsOf(options);
    this.#transport = transport;
    this.#log = transport.log;
    this.#options = options;
    this.#settings = settings;
    this.#label = `group ${quote(settings.group)}, consumer ${quote(settings.consumer)}`;
    this.#slots = new Slots(handler, {
      concurrency: settings.concurrency,
      maxHandlingMs: settings.maxHandlingMs,
      onFree: () => this.#dispatch(),
      onStuck: () => this.#pause(),
    });
    // Every nack that is backing off listens to it.
    setMaxListeners(0, this.#stop.signal);
    const shared: Shared = {
      transport,
      settings,
      backlog: this.#backlog,
      stopping: this.#stop.signal,
      dispatch: () => this.#dispatch(),
      spawn: (work) => this.#spawn(work),
      onError: (error) => this.#report(error),
    };
    for (const key of options.keys) this.#streams.set(key, new Holdings(key, shared));
  }

  async run(): Promise<void> {
    const { signal } = this.#stop;
    const stopListening = onAbort(this.#options.signal, () => this.#halt());
    // With every slot stuck, there is no call for the client's closing to fail.
    const stopWatching = this.#transport.onClose((error) => this.#failUnlessStopping(error));
    try {
      for (const { group } of this.#streams.values()) await group.create(signal);
    } catch (error) {
      this.#failUnlessStopping(error);
    }
    while (!signal.aborted) {
      await this.#read().catch((error: unknown) => this.#failUnlessStopping(error));
      await this.#drain();
      await this.#until(() => !this.#slots.allStuck, signal);
      if (!signal.aborted) this.#log.warn(`${this.#label}: a handler returned, so reading goes on`);
    }
    stopListening();
    stopWatching();
    for (const holdings of this.#streams.values()) holdings.close();
    if (this.#failure) throw this.#failure;
    if (this.#connected && this.#options.consumer === undefined) await this.#leave();
  }

  async #read(): Promise<void> {
    this.#subscription = new AbortController();
    const { signal } = this.#subscription;
    const { readGroup } = StreamService.method;
    const options = { ...this.#options, signal };
    const frames = subscribe(this.#transport, readGroup, () => this.#request(signal), options);
    // The server's limit is not enough: it sends more in place of entries that others took over.
    const limit = this.#settings.maxInFlight * this.#streams.size;
    for await (const { batches } of frames) {
      this.#connected = true;
      for (const batch of batches) this.#streams.get(batch.key)?.receive(batch);
      this.#dispatch();
      await this.#until(() => this.#backlog.size <= limit, signal);
    }
    if (!signal.aborted) this.#halt();
  }

  /** Reads the policies first, since they may have changed during a break. */
  async #request(signal: AbortSignal) {
    const streams = [...this.#streams.values()];
    for (const { group } of streams) await group.readPolicy(signal);
    const { group, consumer, concurrency, maxInFlight } = this.#settings;
    const lacksDeadline = streams.some(({ group }) => group.ackDeadlineMs === undefined);
    const claimIdleMs = this.#settings.claimIdleMs ?? (lacksDeadline ? CLAIM_IDLE_MS : undefined);
    for (const holdings of streams) holdings.open(claimIdleMs);
    return {
      keys: [...this.#options.keys],
      group,
      consumer,
      minInFlight: BigInt(Math.min(concurrency, maxInFlight)),
      maxInFlight: BigInt(maxInFlight),
      claimIdle: claimIdleMs === undefined ? undefined : durationFromMs(claimIdleMs),
      resumes: this.#connected,
      onlyMovedCursors: true,
    };
  }

  #dispatch(): void {
    while (!this.#slots.full && !this.#subscription.signal.aborted) {
      const job = this.#backlog.takeFirst();
      if (!job) break;
      this.#spawn(this.#process(job));
    }
    this.#onChange?.();
  }

  async #process(job: Job): Promise<void> {
    job.stage = "running";
    const result = job.deleted ? undefined : await this.#slots.run(job.delivery);
    if (!result) return job.holdings.succeed(job);
    if (result instanceof Attachments) {
      return job.holdings.commit(job, result).finally(() => this.#slots.free());
    }
    this.#report(result);
    await job.holdings.fail(job, result);
  }

  #giveBackStale(jobs: Job[]): void {
    const wait = formatMs(MAX_WAIT_MS);
    const line = `${this.#label}: giving back ${jobs.length} entries that waited ${wait} to start`;
    const now = performance.now();
    // It may be the only sign of a hung handler.
    if (now - this.#warnedAt >= STALL_WARNING_GAP_MS) {
      this.#warnedAt = now;
      this.#log.warn(`${line}, since every handler is busy`);
    } else {
      this.#log.debug(line);
    }
    this.#giveBack(jobs);
    this.#onChange?.();
  }

  #giveBack(jobs: Job[]): void {
    for (const holdings of this.#streams.values()) {
      const own = jobs.filter((job) => job.holdings === holdings);
      if (own.length > 0) this.#spawn(holdings.giveBack(own));
    }
  }

  /** Leaves the consumer holding nothing, once its subscription has closed. */
  async #drain(): Promise<void> {
    // Unstarted entries go first, so that others need not wait for this consumer's slowest handler.
    do {
      this.#giveBack(this.#backlog.takeAll());
      await Promise.all(this.#tasks);
    } while (this.#tasks.size > 0 || this.#backlog.size > 0);
    // Also stops the timer of an entry that came back and was lost again meanwhile.
    this.#backlog.takeAll();
    // After a failure, what is pending may be finished work whose ack was refused.
    if (!this.#connected || this.#failure) return;
    const sweeps = [...this.#streams.values()].map(({ membership }) => membership.giveBackUnseen());
    await Promise.all(sweeps).catch((error: unknown) => this.#fail(error));
  }

  /** No later consumer will have a generated name, so the group would only collect them. */
  async #leave(): Promise<void> {
    const leaving = [...this.#streams.values()].map(async ({ group, membership }) => {
      try {
        await membership.leave();
      } catch (error) {
        const name = quote(this.#settings.consumer);
        const cause = quote(asError(error).message);
        this.#log.warn(`${group.label}: consumer ${name} could not delete itself: ${cause}`);
      }
    });
    await Promise.all(leaving);
  }

  async #until(condition: () => boolean, signal: AbortSignal): Promise<void> {
    while (!condition() && !signal.aborted) {
      await new Promise<void>((wake) => (this.#onChange = wake));
    }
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

  #failUnlessStopping(error: unknown): void {
    if (!this.#stop.signal.aborted) this.#fail(error);
  }

  #fail(error: unknown): void {
    this.#failure ??= asError(error);
    this.#halt();
  }

  #pause(): void {
    if (this.#subscription.signal.aborted) return;
    const state = `every handler has run for over ${formatMs(this.#settings.maxHandlingMs)}`;
    this.#log.warn(`${this.#label}: ${state}; giving back all entries until one returns`);
    this.#subscription.abort();
    this.#onChange?.();
  }

  #halt(): void {
    this.#stop.abort();
    this.#subscription.abort();
    this.#onChange?.();
  }
}
