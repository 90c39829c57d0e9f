import { inspect } from "node:util";
import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import { status as Code, type StatusObject } from "@grpc/grpc-js";

/** A call that failed. */
export class FourfoldError extends Error {
  override readonly name = "FourfoldError";
  readonly code: Code;
  /** The server's stable reason, such as "WRONGTYPE". With none, a write's outcome is unknown. */
  readonly reason: string | undefined;

  constructor(code: Code, message: string, options: { reason?: string; cause?: unknown } = {}) {
    super(message, options);
    this.code = code;
    this.reason = options.reason;
  }
}

/** Thrown by a consumer's handler to make the entry a dead letter at once. */
export class FatalError extends Error {
  override readonly name = "FatalError";
}

export function fromStatus({ code, details, metadata }: StatusObject): FourfoldError {
  const [status] = metadata.get("grpc-status-details-bin");
  const reason = status instanceof Uint8Array ? reasonIn(status) : undefined;
  return new FourfoldError(code, details, { reason });
}

/** The codes that gRPC gives to a reset stream or a connection that broke during a call. */
const BROKEN = new Set([Code.CANCELLED, Code.INTERNAL, Code.UNKNOWN]);

/** Whether the node could not be reached or is going away, so that another should be tried. */
export function isConnectionFailure({ code, reason }: FourfoldError): boolean {
  return code === Code.UNAVAILABLE || (reason === undefined && BROKEN.has(code));
}

/** Whether the same request may succeed later. */
export function isTransient(error: unknown): error is FourfoldError {
  return (
    error instanceof FourfoldError &&
    (isConnectionFailure(error) ||
      error.reason === "OVERLOADED" ||
      error.reason === "OUTCOME_UNKNOWN")
  );
}

export function asError(thrown: unknown): Error {
  if (thrown instanceof Error) return thrown;
  return new Error(typeof thrown === "string" ? thrown : inspect(thrown), { cause: thrown });
}

const STATUS = { details: 3 };
const ANY = { typeUrl: 1, value: 2 };
const ERROR_INFO = { reason: 1, domain: 2 };

/** Reads a google.rpc.Status by field number, which spares a dependency on all of googleapis. */
function reasonIn(status: Uint8Array): string | undefined {
  try {
    const info = valuesOf(status, STATUS.details)
      .filter((detail) => textOf(detail, ANY.typeUrl)?.endsWith("/google.rpc.ErrorInfo"))
      .flatMap((detail) => valuesOf(detail, ANY.value))
      .find((info) => textOf(info, ERROR_INFO.domain) === "fourfold");
    return info && textOf(info, ERROR_INFO.reason);
  } catch {
    // Details that a proxy mangled must not hide the code and the message.
    return undefined;
  }
}

function valuesOf(message: Uint8Array, field: number): Uint8Array[] {
  const reader = new BinaryReader(message);
  const values = [];
  while (reader.pos < reader.len) {
    const [number, type] = reader.tag();
    if (number === field && type === WireType.LengthDelimited) values.push(reader.bytes());
    else reader.skip(type, number);
  }
  return values;
}

function textOf(message: Uint8Array, field: number): string | undefined {
  const value = valuesOf(message, field).at(-1);
  return value && Buffer.from(value).toString();
}
