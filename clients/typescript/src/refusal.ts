import { status as Code } from "@grpc/grpc-js";
import type { FourfoldError } from "./errors.js";

/**
 * Why the server refused a handler's transaction:
 * - "notHeld": the entry is done, or another consumer has it.
 * - "failed": the handler's commands or conditions are at fault, so the entry fails.
 * - "postponed": the entry is not at fault, as when the output is full. It comes back uncounted.
 */
export type Refusal = "notHeld" | "failed" | "postponed";

const OWN_FAULTS = new Set([
  Code.ABORTED,
  Code.ALREADY_EXISTS,
  Code.FAILED_PRECONDITION,
  Code.INVALID_ARGUMENT,
  Code.NOT_FOUND,
]);

export function refusalOf({ code, reason, message }: FourfoldError): Refusal {
  if (reason === "CONDITION_FAILED" && message.startsWith("conditions[0]")) return "notHeld";
  return OWN_FAULTS.has(code) && reason !== "UPGRADE_PENDING" ? "failed" : "postponed";
}
