import { create, fromBinary, type Message } from "@bufbuild/protobuf";
import { status as Code } from "@grpc/grpc-js";
import type { ConnectOptions } from "./connect-options.js";
import { Endpoint } from "./endpoint.js";
import { FourfoldError, isConnectionFailure } from "./errors.js";
import { firstKey } from "./first-key.js";
import { ListPartitionsResponseSchema } from "./gen/index.js";
import type { ListPartitionsResponse, Partition } from "./gen/index.js";
import { keySlot } from "./key-slot.js";
import type { Logger } from "./log.js";
import { reach } from "./reachability.js";
import { Route } from "./route.js";
import { Scope } from "./scope.js";

/** How often the map is fetched and a node is checked, while calls need them. */
const REFRESH_MS = 10_000;
const REFRESH_AFTER_FAILURE_MS = 1000;
/** grpc-js redials by itself, so after a long rest an address may lead to another server. */
const CHECK_LIFETIME_MS = 30_000;
const LIST_TIMEOUT_MS = 4000;
/** A dial cannot be unreferenced, so it must end for an idle process to be able to exit. */
const IDLE_MS = 250;
const LIST_PARTITIONS = "/fourfold.v1.ClusterService/ListPartitions";
const FIRST_PAUSE_MS = 1000;
const LONGEST_PAUSE_MS = 30_000;

/** Its times are by `performance.now()`. */
class ClusterNode {
  /** There is none until a call wants the node. It takes calls only before `trustedUntil`. */
  endpoint: Endpoint | undefined;
  trustedUntil = 0;
  /** Never, while a check is under way. */
  checkAt = 0;
  pauseMs = FIRST_PAUSE_MS;

  constructor(
    readonly clusterId: bigint,
    readonly nodeId: bigint,
    readonly address: string,
  ) {}

  /** Lets the calls in flight finish. */
  disconnect(): void {
    this.endpoint?.close();
    this.endpoint = undefined;
    this.trustedUntil = 0;
  }
}

/**
 * Gives a call a direct connection to the leader of its key's partition if it has one, and otherwise
 * the route's. A call starts, in the background, whatever is due.
 */
export class Router {
  readonly #route: Route;
  readonly #options: ConnectOptions;
  readonly #direct = new WeakMap<Endpoint, ClusterNode>();
  readonly #scopes = new Set<Scope>();
  #partitions: Partition[] = [];
  #nodes = new Map<bigint, ClusterNode>();
  /** Never, while a refresh is under way. */
  #refreshAt: number;
  #lastCallAt = 0;
  #closed = false;

  constructor(addresses: readonly string[], options: ConnectOptions, log: Logger) {
    this.#route = new Route(addresses, options, log);
    this.#options = options;
    this.#refreshAt = options.directRouting === false ? Infinity : 0;
  }

  /** With no request, it gives the connection to one of the user's addresses. */
  choose(request?: Message): Endpoint {
    const now = performance.now();
    this.#lastCallAt = now;
    if (now >= this.#refreshAt && !this.#closed) void this.#refresh();
    const leader = this.#partitions.length > 0 ? this.#leaderOf(firstKey(request)) : undefined;
    if (leader && now >= leader.checkAt) void this.#check(leader);
    return leader?.endpoint && now < leader.trustedUntil ? leader.endpoint : this.#route.current;
  }

  isDirect(endpoint: Endpoint): boolean {
    return this.#direct.has(endpoint);
  }

  answered(endpoint: Endpoint): void {
    this.#route.answered(endpoint);
  }

  leave(endpoint: Endpoint, error: FourfoldError): void {
    const node = this.#direct.get(endpoint);
    if (!node) this.#route.leave(endpoint, error);
    else if (node.endpoint === endpoint) this.#backOff(node);
  }

  close(): void {
    this.#closed = true;
    const error = new FourfoldError(Code.CANCELLED, "the client is closed");
    for (const scope of this.#scopes) scope.abort(error);
    this.#adopt(create(ListPartitionsResponseSchema));
    this.#route.close();
  }

  #leaderOf(key: string | undefined): ClusterNode | undefined {
    if (key === undefined) return undefined;
    const slot = keySlot(key);
    let low = 0;
    let high = this.#partitions.length - 1;
    while (low < high) {
      const middle = (low + high) >> 1;
      if ((this.#partitions[middle]?.lastSlot ?? 0) < slot) low = middle + 1;
      else high = middle;
    }
    return this.#nodes.get(this.#partitions[low]?.leaderId ?? 0n);
  }

  /** It is left to the user's calls to find that an address has failed. */
  async #refresh(): Promise<void> {
    this.#refreshAt = Infinity;
    const endpoint = this.#route.current;
    const scope = new Scope({ timeoutMs: LIST_TIMEOUT_MS }, this.#scopes);
    let list = create(ListPartitionsResponseSchema);
    let waitMs = REFRESH_MS;
    try {
      list = await listPartitions(endpoint, scope);
    } catch (error) {
      if (error instanceof FourfoldError && isConnectionFailure(error)) {
        waitMs = REFRESH_AFTER_FAILURE_MS;
      }
    } finally {
      scope.end();
    }
    this.#refreshAt = performance.now() + waitMs;
    if (!this.#closed) this.#adopt(list);
  }

  #adopt({ clusterId, nodes: places, partitions }: ListPartitionsResponse): void {
    const nodes = new Map<bigint, ClusterNode>();
    for (const { nodeId, clientAddress } of places) {
      const known = this.#nodes.get(nodeId);
      if (known?.clusterId === clusterId && known.address === clientAddress) {
        nodes.set(nodeId, known);
      } else if (clientAddress) {
        nodes.set(nodeId, new ClusterNode(clusterId, nodeId, clientAddress));
      }
    }
    for (const [id, known] of this.#nodes) if (nodes.get(id) !== known) known.disconnect();
    this.#partitions = partitions;
    this.#nodes = nodes;
  }

  /** Asks whether the node's address leads to that node. */
  async #check(node: ClusterNode): Promise<void> {
    node.checkAt = Infinity;
    const scope = new Scope({ timeoutMs: LIST_TIMEOUT_MS }, this.#scopes);
    let { endpoint } = node;
    const idleWatch = endpoint ? undefined : this.#abortWhenIdle(scope);
    let list: ListPartitionsResponse | undefined;
    try {
      if (!endpoint) {
        await reach(node.address, scope.signal);
        if (this.#nodes.get(node.nodeId) !== node) return;
        endpoint = this.#dial(node);
      }
      list = await listPartitions(endpoint, scope);
    } catch {
      // The node's calls go to the user's addresses, so there is nothing to report.
    } finally {
      clearInterval(idleWatch);
      scope.end();
    }
    if (node.endpoint !== endpoint) return;
    if (list?.nodeId !== node.nodeId || list.clusterId !== node.clusterId) {
      return this.#backOff(node);
    }
    // Not at the first check, which a node that refuses every call passes too.
    if (node.trustedUntil > 0) node.pauseMs = FIRST_PAUSE_MS;
    node.checkAt = performance.now() + REFRESH_MS;
    node.trustedUntil = performance.now() + CHECK_LIFETIME_MS;
  }

  #abortWhenIdle(scope: Scope): NodeJS.Timeout {
    return setInterval(() => {
      if (performance.now() - this.#lastCallAt < IDLE_MS) return;
      scope.abort(new FourfoldError(Code.CANCELLED, "the client is idle"));
    }, IDLE_MS).unref();
  }

  #dial(node: ClusterNode): Endpoint {
    const endpoint: Endpoint = new Endpoint(node.address, this.#options, {
      dialAt: 0,
      onFrozen: (error) => this.leave(endpoint, error),
    });
    this.#direct.set(endpoint, node);
    node.endpoint = endpoint;
    return endpoint;
  }

  #backOff(node: ClusterNode): void {
    const now = performance.now();
    node.disconnect();
    node.checkAt = now + (node.pauseMs * (1 + Math.random())) / 2;
    node.pauseMs = Math.min(node.pauseMs * 2, LONGEST_PAUSE_MS);
    // Its partitions may be about to get other leaders.
    if (this.#refreshAt < Infinity) {
      this.#refreshAt = Math.min(this.#refreshAt, now + REFRESH_AFTER_FAILURE_MS);
    }
  }
}

async function listPartitions(endpoint: Endpoint, scope: Scope): Promise<ListPartitionsResponse> {
  const reply = await endpoint.unary(LIST_PARTITIONS, new Uint8Array(), scope);
  return fromBinary(ListPartitionsResponseSchema, reply);
}
