import type { DescMessage, DescService, MessageShape } from "@bufbuild/protobuf";
import type { RequestShape } from "./request.js";
import type { CallOptions } from "./scope.js";
import type { Transport } from "./transport.js";

type Call<M> = M extends {
  methodKind: infer Kind;
  input: infer I extends DescMessage;
  output: infer O extends DescMessage;
}
  ? (
      request: RequestShape<I>,
      options?: CallOptions,
    ) => Kind extends "unary"
      ? Promise<MessageShape<O>>
      : Kind extends "server_streaming"
        ? AsyncGenerator<MessageShape<O>, void>
        : never
  : never;

/** A service's calls: a promise for a unary one, and an async iterator for a server stream. */
export type Service<S extends DescService> = {
  readonly [Name in keyof S["method"]]: Call<S["method"][Name]>;
};

export function bind<S extends DescService>(service: S, transport: Transport): Service<S> {
  const calls = service.methods.map((method) => [
    method.localName,
    (request: RequestShape<DescMessage>, options?: CallOptions) => {
      if (method.methodKind === "unary") return transport.unary(method, request, options);
      if (method.methodKind === "server_streaming")
        return transport.retriedStream(method, request, options);
      throw new TypeError(`${method.name} streams its requests, which this client cannot do`);
    },
  ]);
  return Object.fromEntries(calls) as Service<S>;
}
