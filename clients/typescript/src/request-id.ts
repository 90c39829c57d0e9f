import { randomUUID } from "node:crypto";
import { isMessage, type Message } from "@bufbuild/protobuf";
import {
  CombineRequestSchema,
  ExecuteRequestSchema,
  FieldsRequestSchema,
  TransactRequestSchema,
} from "./gen/index.js";

/** Gives a write an ID if it has none, in a copy, so that the caller can send it again as new. */
export function withRequestId<T extends Message>(request: T): T {
  const needsId = "requestId" in request && request.requestId === "" && !onlyReads(request);
  return needsId ? { ...request, requestId: randomUUID() } : request;
}

/** Other reads have no `request_id` field. These read or write according to their content. */
function onlyReads(request: Message): boolean {
  if (isMessage(request, CombineRequestSchema)) return request.destination === undefined;
  if (isMessage(request, FieldsRequestSchema)) {
    return request.operations.every(({ action }) => action.case === undefined);
  }
  if (isMessage(request, ExecuteRequestSchema) || isMessage(request, TransactRequestSchema)) {
    return request.commands.every(
      ({ request: { value } }) => !value || !("requestId" in value) || onlyReads(value),
    );
  }
  return false;
}
