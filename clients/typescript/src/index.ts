export { status as Code } from "@grpc/grpc-js";
export { Client, connect } from "./client.js";
export type { ConnectOptions, TlsOptions } from "./connect-options.js";
export type {
  ConsumeOptions,
  Delivery,
  Handler,
  HandlerContext,
  TransactionalContext,
  TransactionalHandler,
} from "./consume-options.js";
export { FatalError, FourfoldError } from "./errors.js";
export { binary, text, toFields, type Fields } from "./fields.js";
export * from "./gen/index.js";
export { keySlot } from "./key-slot.js";
export type { Logger } from "./log.js";
export type { Iterators } from "./pages.js";
export { Producer, type ProducerOptions, type SendOptions } from "./producer.js";
export type { ReadEvent } from "./reader.js";
export type { RequestShape } from "./request.js";
export type { CallOptions } from "./scope.js";
export type { Service } from "./service.js";
export type { SubscribeOptions } from "./subscription.js";
export type { Transaction } from "./transaction.js";
