import { fromBinary, type Message } from "@bufbuild/protobuf";
import { status as Code, type ClientDuplexStream, type StatusObject } from "@grpc/grpc-js";
import { outcomeOf, unreadableError, type Command } from "./commands.js";
import { FourfoldError } from "./errors.js";
import { Frame } from "./frame.js";
import { PipelineResponseSchema, type TaggedReply } from "./gen/index.js";
import type { Scope } from "./scope.js";

/** As many as the server runs at once. */
const IN_FLIGHT_MAX = 1024;
/** grpc-js cannot unref a call, so an idle stream must end for the process to be able to exit. */
const IDLE_MS = 250;

interface Caller {
  command: Command;
  scope: Scope;
  resolve(response: Message): void;
  reject(error: FourfoldError): void;
}

export interface Link {
  heard(): void;
  failure(status: StatusObject): FourfoldError;
}

/**
 * Many calls over one stream. Each gets its result, or the error that ended the stream. A command that
 * was sent keeps its place among those in flight until then, even if its caller has gone.
 */
export class Pipeline {
  readonly #call: ClientDuplexStream<Uint8Array, Uint8Array>;
  readonly #waiting = new Set<Caller>();
  readonly #unsent = new Set<Caller>();
  readonly #sent = new Map<number, Caller>();
  readonly #frame = new Frame();
  readonly #idle = setTimeout(() => this.#endIfIdle(), IDLE_MS).unref();
  #lastTag = 0;
  #sending = false;
  #closing = false;
  #ended = false;

  constructor(call: ClientDuplexStream<Uint8Array, Uint8Array>, link: Link) {
    this.#call = call;
    call.on("data", (frame: Uint8Array) => {
      link.heard();
      this.#receive(frame);
    });
    // The status follows, and says the same.
    call.on("error", () => undefined);
    call.on("status", (status: StatusObject) => {
      const error = status.code === Code.OK ? endedError() : link.failure(status);
      this.#ended = true;
      // Frames that came before the status may not have been handed over yet.
      setImmediate(() => this.#end(error));
    });
  }

  get ended(): boolean {
    return this.#ended;
  }

  call(command: Command, scope: Scope): Promise<Message> {
    return new Promise((resolve, reject) => {
      if (scope.reason) return reject(scope.reason);
      const caller = { command, scope, resolve, reject };
      scope.onAbort = (reason) => {
        this.#unsent.delete(caller);
        this.#settle(caller, reason);
      };
      this.#waiting.add(caller);
      this.#unsent.add(caller);
      this.#sendSoon();
    });
  }

  /** Ends the stream as soon as no caller waits. */
  close(): void {
    this.#closing = true;
    this.#endIfIdle();
  }

  #canSend(): boolean {
    return this.#unsent.size > 0 && this.#sent.size < IN_FLIGHT_MAX && !this.#ended;
  }

  #sendSoon(): void {
    if (this.#sending || !this.#canSend()) return;
    this.#sending = true;
    // Callers that were answered together get to send together.
    setImmediate(() => this.#send());
  }

  #send(): void {
    const done = () => {
      this.#sending = false;
      this.#sendSoon();
    };
    if (!this.#canSend()) return done();
    for (const caller of this.#unsent) {
      if (this.#frame.full || !this.#canSend()) break;
      const tag = (this.#lastTag = (this.#lastTag + 1) >>> 0);
      this.#unsent.delete(caller);
      this.#sent.set(tag, caller);
      this.#frame.add(tag, caller.command, caller.scope.deadline);
    }
    this.#call.write(this.#frame.take(), done);
  }

  #receive(frame: Uint8Array): void {
    let results: TaggedReply[];
    try {
      ({ results } = fromBinary(PipelineResponseSchema, frame));
    } catch (cause) {
      return this.#end(unreadableError(cause));
    }
    for (const result of results) {
      const tag = Number(result.tag);
      const caller = this.#sent.get(tag);
      this.#sent.delete(tag);
      if (caller) this.#settle(caller, outcomeOf(caller.command, result.reply));
    }
    this.#sendSoon();
  }

  #settle(caller: Caller, outcome: Message | FourfoldError): void {
    if (!this.#waiting.delete(caller)) return;
    caller.scope.onAbort = undefined;
    if (outcome instanceof FourfoldError) caller.reject(outcome);
    else caller.resolve(outcome);
    if (this.#waiting.size > 0 || this.#ended) return;
    if (this.#closing) this.#endIfIdle();
    else this.#idle.refresh();
  }

  #endIfIdle(): void {
    if (this.#waiting.size === 0 && !this.#ended) this.#end(endedError());
  }

  #end(error: FourfoldError): void {
    this.#ended = true;
    clearTimeout(this.#idle);
    this.#call.cancel();
    for (const caller of this.#waiting) this.#settle(caller, error);
    this.#unsent.clear();
    this.#sent.clear();
  }
}

function endedError(): FourfoldError {
  return new FourfoldError(Code.UNAVAILABLE, "the pipeline has ended");
}
