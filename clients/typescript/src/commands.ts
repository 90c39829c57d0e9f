import type { DescField, DescMessage, Message } from "@bufbuild/protobuf";
import { status as Code } from "@grpc/grpc-js";
import { FourfoldError } from "./errors.js";
import { CommandSchema, type Reply } from "./gen/index.js";

/** A larger command gains little, and would hold up the others. */
const COMMAND_BYTES_MAX = 16 << 10;

const FIELDS = new Map(CommandSchema.fields.map((field) => [field.message, field]));

/** An encoded request, and the member of `Command` that carries it. */
export interface Command {
  field: DescField;
  request: Uint8Array;
}

/** Gives nothing for a request that must be a call of its own. */
export function asCommand(
  schema: DescMessage,
  message: Message,
  request: Uint8Array,
): Command | undefined {
  const field = FIELDS.get(schema);
  // Only a call of its own can be cancelled on the server.
  const blocks = "block" in message && message.block !== undefined;
  return field && !blocks && request.length <= COMMAND_BYTES_MAX ? { field, request } : undefined;
}

/** What the command would have given or failed with as a call of its own. */
export function outcomeOf({ field }: Command, reply: Reply | undefined): Message | FourfoldError {
  const response = reply?.response;
  if (response?.case === "error") {
    const { code, reason, message } = response.value;
    return new FourfoldError(code, message, { reason: reason || undefined });
  }
  return response?.case === field.localName ? response.value : unreadableError();
}

/** Its code is one that is not retried, since another attempt would get the same reply. */
export function unreadableError(cause?: unknown): FourfoldError {
  return new FourfoldError(Code.DATA_LOSS, "the reply is not of the kind that was due", { cause });
}
