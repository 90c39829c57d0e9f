import type { ChannelOptions } from "@grpc/grpc-js";
import type { Logger } from "./log.js";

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
  /** Small calls of the data services share one stream, which is all that a proxy's rules see. */
  pipelining?: boolean;
  /** In a split cluster, a call goes to its key's leader if that can be reached. On by default. */
  directRouting?: boolean;
  /** How long a call is retried after its first failure. Defaults to 60 s. */
  retryBudgetMs?: number;
  /** How long an address may take to connect before the next is tried. Defaults to 4 s. */
  connectTimeoutMs?: number;
  /** Where failures and outages are told. Defaults to the console's stderr. */
  logger?: Logger;
  /** Overrides the grpc-js options that this client sets. */
  channelOptions?: ChannelOptions;
}
