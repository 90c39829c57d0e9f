import type { DescService } from "@bufbuild/protobuf";
import type { ConnectOptions } from "./connect-options.js";
import type { ConsumeOptions, TransactionalHandler } from "./consume-options.js";
import { Consumer } from "./consumer.js";
import type { ReadRequestSchema } from "./gen/index.js";
import { Services } from "./gen/services.js";
import { iterators, type Iterators } from "./pages.js";
import { Producer, type ProducerOptions } from "./producer.js";
import { read, type ReadEvent } from "./reader.js";
import type { RequestShape } from "./request.js";
import { bind, type Service } from "./service.js";
import type { SubscribeOptions } from "./subscription.js";
import { Transport } from "./transport.js";

/** Makes a client for one "host:port", or for several nodes. It dials at the first call. */
export function connect(address: string | readonly string[], options?: ConnectOptions): Client {
  return new Client(address, options);
}

/** Has a property for each service, such as `bitmap` for BitmapService. */
export class Client extends Services {
  readonly #transport: Transport;

  constructor(address: string | readonly string[], options: ConnectOptions = {}) {
    const transport = new Transport(typeof address === "string" ? [address] : address, options);
    super(transport);
    this.#transport = transport;
  }

  /** Binds any generated service to this client's connections. */
  service<S extends DescService>(service: S): Service<S> {
    return bind(service, this.#transport);
  }

  /** The paged calls as iterators over their items, such as `iterate.stream.range`. */
  get iterate(): Iterators {
    return iterators(this);
  }

  producer(options?: ProducerOptions): Producer {
    return new Producer(this.stream, options);
  }

  /** Follows streams, and after a break resumes with no entry skipped or repeated. */
  read(
    request: RequestShape<typeof ReadRequestSchema>,
    options: SubscribeOptions = {},
  ): AsyncGenerator<ReadEvent, void> {
    return read(this.#transport, request, options);
  }

  /**
   * Runs a handler on a group's entries until `signal` aborts, and resolves once it has drained.
   * It rejects on an error that reconnecting cannot cure, such as NOGROUP.
   */
  async consume(options: ConsumeOptions, handler: TransactionalHandler): Promise<void> {
    await new Consumer(this.#transport, options, handler).run();
  }

  /** Fails calls in progress with CANCELLED, so close producers and drain consumers first. */
  close(): void {
    this.#transport.close();
  }
}
