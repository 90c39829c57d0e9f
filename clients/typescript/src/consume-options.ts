import { randomBytes } from "node:crypto";
import { hostname } from "node:os";
import { GroupPolicySchema, type Field, type GroupPolicy } from "./gen/index.js";
import { milliseconds, positiveInteger, refuseUnknown } from "./options.js";
import { toMessage, type RequestShape } from "./request.js";
import type { SubscribeOptions } from "./subscription.js";
import type { Transaction } from "./transaction.js";

export interface Delivery {
  readonly key: string;
  readonly id: string;
  readonly fields: readonly Field[];
  /** How many times the group has handed this entry out, this time included. */
  readonly deliveries: bigint;
}

export interface HandlerContext {
  /** Aborts at `maxHandlingMs`, and not at shutdown. */
  readonly signal: AbortSignal;
}

/** Returning acknowledges the entry, and throwing nacks it. A `FatalError` dead-letters it. */
export type Handler = (delivery: Delivery, context: HandlerContext) => unknown;

export interface TransactionalContext extends HandlerContext {
  readonly transaction: Transaction;
}

/** A `Handler` that may attach commands to its acknowledgement. */
export type TransactionalHandler = (delivery: Delivery, context: TransactionalContext) => unknown;

export interface ConsumeOptions extends SubscribeOptions {
  keys: readonly string[];
  group: string;
  /** One name for each running consumer. Defaults to the host, the process and a random suffix. */
  consumer?: string;
  /** How many handlers may run at once. Defaults to 1. */
  concurrency?: number;
  /** The most entries to hold in each stream. Defaults to 100, or twice `concurrency` if more. */
  maxInFlight?: number;
  /**
   * Creates the streams and the group if they are missing. `start` defaults to "0", and the policy's
   * `ackDeadline` to 30 s and its `idleConsumerTimeout` to an hour.
   */
  createGroup?: boolean | { start?: string; policy?: RequestShape<typeof GroupPolicySchema> };
  /** How long a failed entry waits for its next delivery, in place of the back-off. */
  retryDelayMs?: number;
  /**
   * Also takes over entries that were nacked, or that another consumer has held this long. Defaults
   * to 30 s if the group has no `ackDeadline`, and otherwise to never.
   */
  claimIdleMs?: number;
  /** An entry fails once its handler has run this long. Defaults to 15 minutes. */
  maxHandlingMs?: number;
}

/** A consumer's options, checked and with their defaults. */
export interface Settings {
  readonly group: string;
  readonly consumer: string;
  readonly concurrency: number;
  readonly maxInFlight: number;
  readonly create: { start: string; policy: GroupPolicy | undefined } | undefined;
  readonly retryDelayMs: number | undefined;
  readonly claimIdleMs: number | undefined;
  readonly maxHandlingMs: number;
}

export function settingsOf(options: ConsumeOptions): Settings {
  const { concurrency = 1, maxInFlight = Math.max(100, 2 * concurrency) } = options;
  const { retryDelayMs, claimIdleMs, maxHandlingMs = 15 * 60_000 } = options;
  if (maxHandlingMs === 0) throw new RangeError("maxHandlingMs must be more than 0");
  return {
    group: options.group,
    consumer: options.consumer ?? `${hostname()}-${process.pid}-${randomBytes(3).toString("hex")}`,
    concurrency: positiveInteger("concurrency", concurrency),
    maxInFlight: positiveInteger("maxInFlight", maxInFlight),
    create: creationOf(options.createGroup),
    retryDelayMs: retryDelayMs && milliseconds("retryDelayMs", retryDelayMs),
    claimIdleMs: claimIdleMs && milliseconds("claimIdleMs", claimIdleMs),
    maxHandlingMs: milliseconds("maxHandlingMs", maxHandlingMs),
  };
}

function creationOf(createGroup: ConsumeOptions["createGroup"]): Settings["create"] {
  if (!createGroup) return undefined;
  const given = createGroup === true ? {} : createGroup;
  refuseUnknown("createGroup", given, ["start", "policy"]);
  const { start = "0", policy } = given;
  return { start, policy: policy && toMessage(GroupPolicySchema, policy) };
}
