import { create } from "@bufbuild/protobuf";
import { durationFromMs, type Duration } from "@bufbuild/protobuf/wkt";
import { GroupPolicySchema, type GroupPolicy } from "./gen/index.js";
import { formatMs, quote } from "./log.js";

const ACK_DEADLINE_MS = 30_000;
const IDLE_CONSUMER_TIMEOUT_MS = 3_600_000;

/** The policy of a group that a consumer creates. */
export function withDefaults(policy = create(GroupPolicySchema)): GroupPolicy {
  return {
    ...policy,
    ackDeadline: policy.ackDeadline ?? durationFromMs(ACK_DEADLINE_MS),
    idleConsumerTimeout: policy.idleConsumerTimeout ?? durationFromMs(IDLE_CONSUMER_TIMEOUT_MS),
  };
}

/** Describes each field that `wanted` sets, and that the group has otherwise. */
export function differences(wanted: GroupPolicy, actual: GroupPolicy | undefined): string[] {
  const theirs = describe(actual ?? create(GroupPolicySchema));
  return Object.entries(describe(wanted))
    .filter(([name, value]) => value !== undefined && value !== theirs[name])
    .map(([name, value]) => `${name} is ${value} here and ${theirs[name] ?? "unset"} in the group`);
}

function describe(policy: GroupPolicy): Record<string, string | undefined> {
  const time = (value: Duration | undefined) => value && formatMs(roundedUpMs(value));
  const count = (value: bigint) => (value ? `${value}` : undefined);
  const text = (value: string) => (value ? quote(value) : undefined);
  return {
    ack_deadline: time(policy.ackDeadline),
    max_deliveries: count(policy.maxDeliveries),
    dead_letter_key: text(policy.deadLetterKey),
    order_by_field: text(policy.orderByField),
    "backoff.initial": time(policy.backoff?.initial),
    "backoff.max": time(policy.backoff?.max),
    max_pending: count(policy.maxPending),
    max_held_back: count(policy.maxHeldBack),
    idle_consumer_timeout: time(policy.idleConsumerTimeout),
  };
}

/** As the server keeps it. */
function roundedUpMs({ seconds, nanos }: Duration): number {
  return Number(seconds) * 1000 + Math.ceil(nanos / 1e6);
}
