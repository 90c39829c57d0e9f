import { setTimeout } from "node:timers/promises";
import type { Message } from "@bufbuild/protobuf";
import * as grpc from "@grpc/grpc-js";
import { onAbort, unlessAborted } from "./abort.js";
import type { Command } from "./commands.js";
import type { ConnectOptions, TlsOptions } from "./connect-options.js";
import { FourfoldError, fromStatus, isConnectionFailure } from "./errors.js";
import { Liveness } from "./liveness.js";
import { milliseconds } from "./options.js";
import { Pipeline } from "./pipeline.js";
import type { Scope } from "./scope.js";

const CHANNEL_OPTIONS: grpc.ChannelOptions = {
  "grpc.keepalive_time_ms": 30_000,
  "grpc.keepalive_timeout_ms": 10_000,
  "grpc.keepalive_permit_without_calls": 1,
  // The shared pool would hand the old connection back to the channel that replaces it.
  "grpc.use_local_subchannel_pool": 1,
  // Retries are made above, where they can change address.
  "grpc.enable_retries": 0,
};

const HEALTH_CHECK = "/grpc.health.v1.Health/Check";
const PIPELINE = "/fourfold.v1.BatchService/Pipeline";

const { CONNECTING, IDLE, READY } = grpc.connectivityState;

// Messages are coded outside grpc-js, which would report a bad one as a transport failure.
const encode = (bytes: Uint8Array): Buffer =>
  Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
const decode = (bytes: Buffer): Uint8Array =>
  new Uint8Array(bytes.buffer, bytes.byteOffset, bytes.byteLength);

export interface Dialling {
  /** The earliest time to dial, by `performance.now()`. */
  dialAt: number;
  onFrozen: (error: FourfoldError) => void;
}

/** One connection's channel. It makes single attempts, and an abort throws the signal's reason. */
export class Endpoint {
  readonly #client: grpc.Client;
  readonly #metadata = new grpc.Metadata();
  readonly #connectTimeoutMs: number;
  readonly #dialling: Dialling;
  readonly #calls = new Set<grpc.ClientUnaryCall>();
  readonly #liveness = new Liveness({
    busy: () => this.#calls.size > 0,
    probe: () => this.#probe(),
    frozen: () => this.#cut(),
  });
  #pipeline: Pipeline | undefined;
  #connecting: Promise<void> | undefined;
  /** What the calls fail with, once the node is taken to be frozen. */
  #frozen: FourfoldError | undefined;
  #closing = false;

  constructor(
    readonly address: string,
    { tls, token, localReads, connectTimeoutMs = 4000, channelOptions }: ConnectOptions,
    dialling: Dialling,
  ) {
    this.#dialling = dialling;
    this.#connectTimeoutMs = milliseconds("connectTimeoutMs", connectTimeoutMs);
    if (token !== undefined) {
      // The error from grpc-js would quote the token.
      if (!/^[!-~]+$/.test(token)) throw new TypeError("token must be ASCII with no white space");
      this.#metadata.set("authorization", `Bearer ${token}`);
    }
    if (localReads) this.#metadata.set("fourfold-read", "local");
    const serverName = typeof tls === "object" ? tls.serverName : undefined;
    this.#client = new grpc.Client(address, credentials(tls), {
      ...CHANNEL_OPTIONS,
      ...(serverName && { "grpc.ssl_target_name_override": serverName }),
      ...channelOptions,
    });
  }

  get closing(): boolean {
    return this.#closing;
  }

  async unary(path: string, request: Uint8Array, scope: Scope): Promise<Uint8Array> {
    const { signal, deadline } = scope;
    await this.#connected(signal);
    this.#assertOpen();
    return new Promise((resolve, reject) => {
      const call = this.#client.makeUnaryRequest(
        path,
        encode,
        decode,
        request,
        this.#metadata.clone(),
        { deadline },
        (error, reply) => {
          stopListening();
          if (error) reject(signal.aborted ? (signal.reason as Error) : this.#failure(error));
          else resolve(reply as Uint8Array);
        },
      );
      this.#track(call);
      const stopListening = onAbort(signal, () => call.cancel());
    });
  }

  /** As `unary`, but through the pipeline, which is opened if need be. */
  command(command: Command, scope: Scope): Promise<Message> {
    if (this.#pipeline?.ended === false) return this.#pipeline.call(command, scope);
    return this.#connected(scope.signal).then(() => this.#openPipeline().call(command, scope));
  }

  async *stream(path: string, request: Uint8Array, scope: Scope): AsyncGenerator<Uint8Array> {
    const { signal, deadline } = scope;
    await this.#connected(signal);
    this.#assertOpen();
    const metadata = this.#metadata.clone();
    const call = this.#client.makeServerStreamRequest(path, encode, decode, request, metadata, {
      deadline,
    });
    this.#track(call);
    // Cancelling emits an error after the loop has gone, which would crash the process.
    call.on("error", () => undefined);
    const stopListening = onAbort(signal, () => call.cancel());
    try {
      for await (const frame of call) {
        signal.throwIfAborted();
        this.#liveness.heard();
        yield frame as Uint8Array;
      }
    } catch (error) {
      signal.throwIfAborted();
      throw error instanceof Error && "metadata" in error
        ? this.#failure(error as grpc.ServiceError)
        : error;
    } finally {
      stopListening();
      call.cancel();
    }
  }

  /** Takes no more calls, and closes the channel once those in flight have ended. */
  close(): void {
    this.#closing = true;
    this.#pipeline?.close();
    if (this.#calls.size > 0) return;
    this.#liveness.stop();
    this.#client.close();
  }

  #openPipeline(): Pipeline {
    this.#assertOpen();
    if (this.#pipeline?.ended === false) return this.#pipeline;
    const metadata = this.#metadata.clone();
    const call = this.#client.makeBidiStreamRequest(PIPELINE, encode, decode, metadata);
    this.#pipeline = new Pipeline(call, {
      heard: () => this.#liveness.heard(),
      failure: (status) => this.#failure(status),
    });
    this.#track(call);
    return this.#pipeline;
  }

  #assertOpen(): void {
    if (!this.#closing) return;
    throw new FourfoldError(grpc.status.UNAVAILABLE, `the connection to ${this.address} was lost`);
  }

  #track(call: grpc.ClientUnaryCall): void {
    this.#calls.add(call);
    this.#liveness.start();
    call.once("status", (status: grpc.StatusObject) => {
      this.#calls.delete(call);
      if (isAnswer(status)) this.#liveness.heard();
      if (this.#closing) this.close();
    });
  }

  #failure(status: grpc.StatusObject): FourfoldError {
    return this.#frozen ?? fromStatus(status);
  }

  #probe(): () => void {
    const request = new Uint8Array();
    const call = this.#client.makeUnaryRequest(HEALTH_CHECK, encode, decode, request, (error) => {
      if (!error || isAnswer(error)) this.#liveness.heard();
    });
    return () => call.cancel();
  }

  #cut(): void {
    this.#frozen = new FourfoldError(grpc.status.UNAVAILABLE, `${this.address} stopped answering`);
    this.#dialling.onFrozen(this.#frozen);
    for (const call of this.#calls) call.cancel();
  }

  /** grpc-js has no connect timeout, so a host that drops packets would hold calls for minutes. */
  async #connected(signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    if (this.#client.getChannel().getConnectivityState(false) === READY) return;
    this.#connecting ??= this.#connect().finally(() => (this.#connecting = undefined));
    await unlessAborted(this.#connecting, signal);
  }

  /** Also returns if the connection is refused, since the call then fails with the cause. */
  async #connect(): Promise<void> {
    const waitMs = this.#dialling.dialAt - performance.now();
    if (waitMs > 0) await setTimeout(waitMs);
    const channel = this.#client.getChannel();
    const deadline = Date.now() + this.#connectTimeoutMs;
    for (;;) {
      const state = channel.getConnectivityState(true);
      if (state !== IDLE && state !== CONNECTING) return;
      const timedOut = await new Promise((resolve) =>
        channel.watchConnectivityState(state, deadline, resolve),
      );
      if (timedOut) {
        const message = `no connection to ${this.address} in ${this.#connectTimeoutMs} ms`;
        throw new FourfoldError(grpc.status.UNAVAILABLE, message);
      }
    }
  }
}

/** Whether a call's end came from the node, and not from this side or a broken connection. */
function isAnswer(status: grpc.StatusObject): boolean {
  if (status.code === grpc.status.OK) return true;
  const error = fromStatus(status);
  if (error.reason !== undefined) return true;
  return error.code !== grpc.status.DEADLINE_EXCEEDED && !isConnectionFailure(error);
}

function credentials(tls: ConnectOptions["tls"]): grpc.ChannelCredentials {
  if (!tls) return grpc.credentials.createInsecure();
  const { ca, key, cert }: TlsOptions = tls === true ? {} : tls;
  const pem = (value?: string | Uint8Array) => (value === undefined ? null : Buffer.from(value));
  return grpc.credentials.createSsl(pem(ca), pem(key), pem(cert));
}
