import { fromBinary, toBinary, type DescMessage, type MessageShape } from "@bufbuild/protobuf";
import { toFields, type Fields } from "./fields.js";
import { CommandSchema, ConditionSchema, type Command, type Condition } from "./gen/index.js";
import { toMessage, type RequestShape } from "./request.js";

/**
 * Commands that take effect together with an entry's acknowledgement, and so exactly once. They are
 * sent only if the handler returns in time. Each method copies its arguments, and throws once the
 * handler has returned.
 */
export interface Transaction {
  /** Appends an entry to the stream `key`. */
  append(key: string, fields: Fields): void;
  /** Adds any command that `batch.transact` takes. */
  attach(command: RequestShape<typeof CommandSchema>): void;
  /** Adds a condition. If it is false, no command runs and the entry fails. */
  require(condition: RequestShape<typeof ConditionSchema>): void;
}

/** The consumer's side of a `Transaction`. */
export class Attachments implements Transaction {
  readonly conditions: Condition[] = [];
  readonly commands: Command[] = [];
  #closed = false;

  get empty(): boolean {
    return this.conditions.length === 0 && this.commands.length === 0;
  }

  append(key: string, fields: Fields): void {
    this.attach({ streamAdd: { key, entries: [{ fields: toFields(fields) }] } });
  }

  attach(command: RequestShape<typeof CommandSchema>): void {
    this.#checkOpen();
    this.commands.push(copy(CommandSchema, command));
  }

  require(condition: RequestShape<typeof ConditionSchema>): void {
    this.#checkOpen();
    this.conditions.push(copy(ConditionSchema, condition));
  }

  close(): void {
    this.#closed = true;
  }

  #checkOpen(): void {
    if (this.#closed) throw new Error("the transaction's handler has returned");
  }
}

/** Through its bytes, so that a value that cannot be sent throws in the handler. */
function copy<D extends DescMessage>(schema: D, given: RequestShape<D>): MessageShape<D> {
  return fromBinary(schema, toBinary(schema, toMessage(schema, given)));
}
