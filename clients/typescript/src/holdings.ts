import { setTimeout } from "node:timers/promises";
import type { Backlog } from "./backlog.js";
import type { Delivery, Settings } from "./consume-options.js";
import { asError, FatalError, type FourfoldError } from "./errors.js";
import type { EntryBatch } from "./gen/index.js";
import { Group } from "./group.js";
import { formatMs, quote, type Logger } from "./log.js";
import { Membership } from "./membership.js";
import { milliseconds } from "./options.js";
import { refusalOf } from "./refusal.js";
import type { Attachments } from "./transaction.js";
import type { Transport } from "./transport.js";

/** When an entry counts as abandoned, in a group with no deadline. */
export const CLAIM_IDLE_MS = 30_000;
const FIRST_RETRY_MS = 1000;
const LONGEST_RETRY_MS = 64_000;
const FATAL_RETRY_MS = 24 * 3_600_000;
const SHORTEST_PERIOD_MS = 10;
/** How long a postponed entry keeps its slot, so that a full output slows the consumer down. */
const POSTPONED_PAUSE_MS = 250;
const POSTPONED_DELAY_MS = 1000;
const POSTPONED_WARNING_GAP_MS = 30_000;

export interface Job {
  readonly holdings: Holdings;
  delivery: Delivery;
  deleted: boolean;
  stage: "queued" | "running" | "reporting";
  /** How many times the server has sent the entry again since the job was made. */
  resends: number;
}

/** What the streams of one consumer share. */
export interface Shared {
  readonly transport: Transport;
  readonly settings: Settings;
  readonly backlog: Backlog<Job>;
  readonly stopping: AbortSignal;
  /** The backlog has changed. */
  readonly dispatch: () => void;
  /** Runs work that a drain waits for, and whose failure ends the consumer. */
  readonly spawn: (work: Promise<void>) => void;
  readonly onError: (error: Error) => void;
}

/** The entries of one stream that a consumer holds, from their arrival to their outcome. */
export class Holdings {
  readonly group: Group;
  readonly membership: Membership;
  readonly #shared: Shared;
  readonly #log: Logger;
  readonly #jobs = new Map<string, Job>();
  #claimIdleMs: number | undefined;
  #postponedWarnedAt = -Infinity;
  #extender: { periodMs: number; timer: NodeJS.Timeout } | undefined;

  constructor(key: string, shared: Shared) {
    const { transport, settings, stopping, onError } = shared;
    const { group, consumer } = settings;
    this.group = new Group(key, transport, settings);
    this.membership = new Membership(transport, { key, group, consumer, stopping, onError });
    this.#shared = shared;
    this.#log = transport.log;
  }

  /** Starts extending, often enough for the group's deadline and for others' claims. */
  open(claimIdleMs: number | undefined): void {
    this.#claimIdleMs = claimIdleMs;
    this.#pace();
  }

  close(): void {
    clearInterval(this.#extender?.timer);
  }

  receive({ key, entries, ackDeadline, trimmedThrough }: EntryBatch): void {
    this.group.noteDeadline(ackDeadline);
    this.#pace();
    if (trimmedThrough) {
      const loss = `entries up to ${trimmedThrough} were trimmed before it got to them`;
      this.#log.warn(`${this.group.label}: retention overtook the group, and ${loss}`);
    }
    for (const { id, fields, deliveries, deleted } of entries) {
      const delivery = { key, id, fields, deliveries };
      const held = this.#jobs.get(id);
      if (held) {
        Object.assign(held, { delivery, deleted, resends: held.resends + 1 });
      } else {
        const job: Job = { holdings: this, delivery, deleted, stage: "queued", resends: 0 };
        this.#jobs.set(id, job);
        this.#shared.backlog.add(job);
      }
    }
  }

  async succeed(job: Job): Promise<void> {
    job.stage = "reporting";
    await this.membership.ack(job.delivery.id);
    this.#jobs.delete(job.delivery.id);
  }

  /** The job stays "running" until the answer, so that it is extended meanwhile. */
  async commit(job: Job, attached: Attachments): Promise<void> {
    const { resends, delivery } = job;
    const error = await this.membership.commit(delivery.id, attached);
    if (!error) {
      this.#jobs.delete(delivery.id);
      return;
    }
    const entry = `${this.group.label}: entry ${delivery.id}`;
    switch (refusalOf(error)) {
      case "notHeld":
        this.#log.warn(`${entry} is no longer held, so its transaction is dropped`);
        job.stage = "reporting";
        return this.#forgetUnlessBack(job, resends);
      case "failed": {
        const failure = new Error(`the transaction failed: ${describe(error)}`, { cause: error });
        this.#shared.onError(failure);
        return this.fail(job, failure);
      }
      case "postponed":
        this.#logPostponed(`${entry} is postponed, and has not failed: ${quote(describe(error))}`);
        await setTimeout(POSTPONED_PAUSE_MS);
        return this.#release([job], () =>
          this.membership.giveBack([delivery.id], POSTPONED_DELAY_MS),
        );
    }
  }

  async fail(job: Job, error: Error): Promise<void> {
    const { id, deliveries } = job.delivery;
    const reason = String(error.message || error.name);
    const line = `${this.group.label}: entry ${id} failed: ${quote(reason)}`;
    let outcome: { fatal?: boolean; delayMs?: number };
    if (error instanceof FatalError && !this.group.hasDeadLetterKey) {
      // A fatal nack would leave it pending, to be claimed again at once.
      const wait = formatMs(FATAL_RETRY_MS);
      this.#log.error(`${line}; that is fatal, but with no dead_letter_key it returns in ${wait}`);
      outcome = { delayMs: FATAL_RETRY_MS };
    } else {
      this.#log.warn(line);
      outcome =
        error instanceof FatalError ? { fatal: true } : { delayMs: this.#delay(deliveries) };
    }
    await this.#release([job], () => this.membership.nack(id, { reason, ...outcome }));
  }

  /** Gives back jobs that have left the backlog unstarted. */
  async giveBack(jobs: Job[]): Promise<void> {
    const ids = jobs.map(({ delivery }) => delivery.id);
    await this.#release(jobs, () => this.membership.giveBack(ids));
  }

  /** A full output refuses every entry, again and again. */
  #logPostponed(line: string): void {
    const now = performance.now();
    if (now - this.#postponedWarnedAt < POSTPONED_WARNING_GAP_MS) return this.#log.debug(line);
    this.#postponedWarnedAt = now;
    this.#log.warn(line);
  }

  #delay(deliveries: bigint): number | undefined {
    const { retryDelayMs } = this.#shared.settings;
    if (retryDelayMs !== undefined || this.group.hasPolicy) return retryDelayMs;
    const delayMs = Math.min(FIRST_RETRY_MS * 2 ** (Number(deliveries) - 1), LONGEST_RETRY_MS);
    return Math.round(delayMs * (0.75 + Math.random() / 2));
  }

  async #release(jobs: Job[], nack: () => Promise<void>): Promise<void> {
    for (const job of jobs) job.stage = "reporting";
    const resends = jobs.map((job) => job.resends);
    await nack();
    await Promise.all(jobs.map((job, index) => this.#forgetUnlessBack(job, resends[index])));
  }

  /**
   * A redelivery can overtake the nack's reply, and looks like a resend from before the nack. Only
   * the server knows which it was.
   */
  async #forgetUnlessBack(job: Job, checked: number | undefined): Promise<void> {
    const { id } = job.delivery;
    while (checked !== job.resends) {
      checked = job.resends;
      const lost = await this.membership.extend([id], this.#leaseMs()).catch(() => []);
      if (lost.length === 0) {
        job.stage = "queued";
        this.#shared.backlog.add(job);
        this.#shared.dispatch();
        return;
      }
    }
    this.#jobs.delete(id);
  }

  /** Left to the server, a deadline that was shortened meanwhile would pass before the next call. */
  #leaseMs(): number {
    return this.group.ackDeadlineMs ?? Math.max(this.#claimIdleMs ?? 0, CLAIM_IDLE_MS);
  }

  /** The timer also keeps the process alive while stuck handlers are all that is left. */
  #pace(): void {
    const limitMs = Math.min(this.group.ackDeadlineMs ?? Infinity, this.#claimIdleMs ?? Infinity);
    const periodMs = milliseconds("ackDeadline", Math.max(limitMs / 3, SHORTEST_PERIOD_MS));
    if (this.#extender?.periodMs === periodMs) return;
    clearInterval(this.#extender?.timer);
    let busy = false;
    const tick = () => {
      if (busy || this.#jobs.size === 0) return;
      busy = true;
      this.#shared.spawn(this.#extend(periodMs).finally(() => (busy = false)));
    };
    // Entries that came under the old deadline must not wait out a new period.
    tick();
    this.#extender = { periodMs, timer: setInterval(tick, periodMs) };
  }

  async #extend(periodMs: number): Promise<void> {
    const resends = new Map<string, number>();
    for (const [id, job] of this.#jobs) {
      if (job.stage !== "reporting") resends.set(id, job.resends);
    }
    try {
      const timeoutMs = Math.max(periodMs, 1000);
      const lost = await this.membership.extend([...resends.keys()], this.#leaseMs(), timeoutMs);
      for (const id of lost) {
        // Another consumer has it now, unless it came back to this one during the call.
        const job = this.#jobs.get(id);
        if (job?.stage !== "queued" || job.resends !== resends.get(id)) continue;
        this.#shared.backlog.delete(job);
        this.#jobs.delete(id);
      }
      this.#shared.dispatch();
    } catch (error) {
      this.#shared.onError(asError(error));
    }
  }
}

function describe({ reason, message }: FourfoldError): string {
  return reason ? `${reason}: ${message}` : message;
}
