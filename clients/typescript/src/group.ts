import { durationMs, type Duration } from "@bufbuild/protobuf/wkt";
import type { Settings } from "./consume-options.js";
import { FourfoldError } from "./errors.js";
import { StreamService, type GroupPolicy } from "./gen/index.js";
import { quote } from "./log.js";
import { differences, withDefaults } from "./policy.js";
import type { Transport } from "./transport.js";

const { createGroup, listGroups } = StreamService.method;

/** One stream's group, and its policy as a consumer last saw it. */
export class Group {
  /** Starts each line that is logged about the group. */
  readonly label: string;
  readonly #transport: Transport;
  readonly #settings: Settings;
  #policy: GroupPolicy | undefined;
  #ackDeadline: Duration | undefined;
  #justCreated = false;
  #compared = false;

  constructor(
    readonly key: string,
    transport: Transport,
    settings: Settings,
  ) {
    this.label = `stream ${quote(key)}, group ${quote(settings.group)}`;
    this.#transport = transport;
    this.#settings = settings;
  }

  get hasPolicy(): boolean {
    return this.#policy !== undefined || this.#ackDeadline !== undefined;
  }

  get hasDeadLetterKey(): boolean {
    return Boolean(this.#policy?.deadLetterKey);
  }

  get ackDeadlineMs(): number | undefined {
    return this.#ackDeadline && durationMs(this.#ackDeadline);
  }

  /** Each delivery says what the deadline now is. */
  noteDeadline(ackDeadline: Duration | undefined): void {
    this.#ackDeadline = ackDeadline ?? this.#ackDeadline;
  }

  /** Does nothing unless the options ask for it. */
  async create(signal: AbortSignal): Promise<void> {
    const { group, create } = this.#settings;
    if (!create) return;
    const policy = withDefaults(create.policy);
    const request = { key: this.key, group, start: create.start, policy, createStream: true };
    try {
      await this.#transport.unary(createGroup, request, { signal });
    } catch (error) {
      if (hasReason(error, "BUSYGROUP")) return;
      throw error;
    }
    this.#adopt(policy);
    this.#justCreated = true;
    this.#compared = true;
  }

  /** Makes one attempt, since the subscription that follows has the retries. */
  async readPolicy(signal: AbortSignal): Promise<void> {
    if (this.#justCreated) {
      this.#justCreated = false;
      return;
    }
    const { group } = this.#settings;
    const request = { key: this.key, start: group };
    try {
      const { groups } = await this.#transport.unary(listGroups, request, { signal, once: true });
      if (groups[0]?.name === group) this.#adopt(groups[0].policy);
      else return;
    } catch (error) {
      // A missing stream or group is left to ReadGroup, which calls both NOGROUP.
      if (hasReason(error, "NO_SUCH_KEY")) return;
      throw error;
    }
    if (!this.#compared) this.#compare();
  }

  #adopt(policy: GroupPolicy | undefined): void {
    this.#policy = policy;
    this.#ackDeadline = policy?.ackDeadline;
  }

  #compare(): void {
    this.#compared = true;
    const wanted = this.#settings.create?.policy;
    if (!wanted) return;
    const found = differences(wanted, this.#policy);
    if (this.#policy && found.length === 0) return;
    const state = this.#policy ? "another policy, which stays in force" : "no policy";
    const parts = [`the group exists with ${state}`, ...found, "UpdateGroupPolicy changes it"];
    this.#transport.log.warn(`${this.label}: ${parts.join("; ")}`);
  }
}

function hasReason(error: unknown, reason: string): boolean {
  return error instanceof FourfoldError && error.reason === reason;
}
