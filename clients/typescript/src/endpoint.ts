import * as grpc from "@grpc/grpc-js";
import { onAbort, unlessAborted } from "./abort.js";
import { FourfoldError, fromStatus } from "./errors.js";
import { milliseconds } from "./options.js";

/** Certificates and keys are PEM contents, not paths. */
export interface TlsOptions {
  /** Defaults to Node's trusted roots. */
  ca?: string | Uint8Array;
  /** The client's certificate chain, which needs `key`. */
  cert?: string | Uint8Array;
  key?: string | Uint8Array;
  /** The name to expect in the server's certificate, if it is not the address's host. */
  serverName?: string;
}

export interface ConnectOptions {
  /** `true` uses TLS with Node's trusted roots. The default is plain text. */
  tls?: boolean | TlsOptions;
  /** Sent with every call as a bearer token. */
  token?: string;
  /** In a cluster, reads may then be stale but need no majority. */
  localReads?: boolean;
  /** How long a call is retried after its first failure. Defaults to 60 s. */
  retryBudgetMs?: number;
  /** How long an address may take to connect before the next is tried. Defaults to 5 s. */
  connectTimeoutMs?: number;
  /** Overrides the grpc-js options that this client sets. */
  channelOptions?: grpc.ChannelOptions;
}

const CHANNEL_OPTIONS: grpc.ChannelOptions = {
  "grpc.keepalive_time_ms": 30_000,
  "grpc.keepalive_timeout_ms": 10_000,
  "grpc.keepalive_permit_without_calls": 1,
  "grpc.initial_reconnect_backoff_ms": 100,
  "grpc.max_reconnect_backoff_ms": 1000,
  // The shared pool would hand a dead connection back to the channel that replaces it.
  "grpc.use_local_subchannel_pool": 1,
  // Retries are made above, where they can change address.
  "grpc.enable_retries": 0,
};

const { CONNECTING, IDLE, READY, SHUTDOWN } = grpc.connectivityState;

// Messages are coded outside grpc-js, which would report a bad one as a transport failure.
const encode = (bytes: Uint8Array): Buffer =>
  Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
const decode = (bytes: Buffer): Uint8Array =>
  new Uint8Array(bytes.buffer, bytes.byteOffset, bytes.byteLength);

/** One address's channel. It makes single attempts, and an abort throws the signal's reason. */
export class Endpoint {
  readonly #client: grpc.Client;
  readonly #metadata = new grpc.Metadata();
  readonly #connectTimeoutMs: number;
  #connecting: Promise<void> | undefined;

  constructor(
    readonly address: string,
    { tls, token, localReads, connectTimeoutMs = 5000, channelOptions }: ConnectOptions,
  ) {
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

  async unary(path: string, request: Uint8Array, bounds: Bounds): Promise<Uint8Array> {
    const { signal, deadline } = bounds;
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
          if (error) reject(signal.aborted ? (signal.reason as Error) : fromStatus(error));
          else resolve(reply as Uint8Array);
        },
      );
      const stopListening = onAbort(signal, () => call.cancel());
    });
  }

  async *stream(path: string, request: Uint8Array, bounds: Bounds): AsyncGenerator<Uint8Array> {
    const { signal, deadline } = bounds;
    await this.#connected(signal);
    this.#assertOpen();
    const metadata = this.#metadata.clone();
    const call = this.#client.makeServerStreamRequest(path, encode, decode, request, metadata, {
      deadline,
    });
    // Cancelling emits an error after the loop has gone, which would crash the process.
    call.on("error", () => undefined);
    const stopListening = onAbort(signal, () => call.cancel());
    try {
      for await (const frame of call) {
        signal.throwIfAborted();
        yield frame as Uint8Array;
      }
    } catch (error) {
      signal.throwIfAborted();
      throw error instanceof Error && "metadata" in error
        ? fromStatus(error as grpc.ServiceError)
        : error;
    } finally {
      stopListening();
      call.cancel();
    }
  }

  close(): void {
    this.#client.close();
  }

  #assertOpen(): void {
    if (this.#client.getChannel().getConnectivityState(false) === SHUTDOWN) {
      throw new FourfoldError(
        grpc.status.UNAVAILABLE,
        `the connection to ${this.address} was lost`,
      );
    }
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

/** What ends a call early. The deadline is in milliseconds since the epoch. */
export interface Bounds {
  signal: AbortSignal;
  deadline?: number;
}

function credentials(tls: ConnectOptions["tls"]): grpc.ChannelCredentials {
  if (!tls) return grpc.credentials.createInsecure();
  const { ca, key, cert }: TlsOptions = tls === true ? {} : tls;
  const pem = (value?: string | Uint8Array) => (value === undefined ? null : Buffer.from(value));
  return grpc.credentials.createSsl(pem(ca), pem(key), pem(cert));
}
