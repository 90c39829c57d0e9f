// Plays one role in the scenarios that all the clients share: driver JSON.
import { writeSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";
import { durationFromMs } from "@bufbuild/protobuf/wkt";
import {
  connect,
  FatalError,
  FourfoldError,
  text,
  toFields,
  type Client,
  type Handler,
  type TransactionalHandler,
} from "fourfold";

interface Policy {
  ack_deadline_ms?: number;
  max_deliveries?: number;
  dead_letter_key?: string;
  backoff_ms?: number;
  order_by_field?: string;
}

interface Order {
  role: string;
  addresses: string[];
  pipelining?: boolean;
  no_direct_routing?: boolean;
  key: string;
  group: string;
  name?: string;
  create?: boolean;
  transactional?: boolean;
  policy?: Policy;
  concurrency?: number;
  claim_idle_ms?: number;
  max_handling_ms?: number;
  entries: { n: string; delay_ms?: number; deduplication_id?: string }[];
  call: string;
  page?: number;
  id_map?: string;
}

/** Not through `process.stdout`, whose buffer a crash would lose. */
function print(event: object): void {
  writeSync(1, `${JSON.stringify(event)}\n`);
}

function ifSet<T>(value: number | undefined, convert: (value: number) => T): T | undefined {
  return value === undefined ? undefined : convert(value);
}

const handle: Handler = async (entry, { signal }) => {
  const about = { id: entry.id, n: text(entry, "n") };
  print({ event: "start", ...about });
  const ms = text(entry, "ms");
  if (ms !== undefined) await setTimeout(Number(ms), undefined, { signal });
  const action = text(entry, "do");
  if (action === "fail") throw new Error("made to fail");
  if (action === "fail-once" && entry.deliveries === 1n) throw new Error("made to fail");
  if (action === "fatal") throw new FatalError("made to fail");
  if (action === "crash") process.exit(9);
  if (action === "hang") await new Promise(() => undefined);
  print({ event: "done", ...about });
};

const attachAndHandle: TransactionalHandler = (entry, context) => {
  const [mark, to, unless] = ["mark", "to", "unless"].map((name) => text(entry, name));
  if (mark) context.transaction.attach({ bitmapSetBit: { key: mark, value: true } });
  if (to) context.transaction.append(to, { n: text(entry, "n") ?? "" });
  if (unless) context.transaction.require({ exists: { key: unless, absent: true } });
  return handle(entry, context);
};

function policyOf(policy: Policy) {
  return {
    ackDeadline: ifSet(policy.ack_deadline_ms, durationFromMs),
    maxDeliveries: ifSet(policy.max_deliveries, BigInt),
    deadLetterKey: policy.dead_letter_key,
    backoff: ifSet(policy.backoff_ms, (ms) => ({ initial: durationFromMs(ms) })),
    orderByField: policy.order_by_field,
  };
}

async function consume(client: Client, order: Order): Promise<void> {
  const stop = new AbortController();
  process.on("SIGTERM", () => stop.abort());
  const options = {
    keys: [order.key],
    group: order.group,
    consumer: order.name,
    createGroup: order.policy ? { policy: policyOf(order.policy) } : order.create,
    concurrency: order.concurrency,
    claimIdleMs: order.claim_idle_ms,
    maxHandlingMs: order.max_handling_ms,
    signal: stop.signal,
  };
  await client.consume(options, order.transactional ? attachAndHandle : handle);
}

async function produce(client: Client, { key, entries }: Order): Promise<void> {
  const producer = client.producer();
  const sends = entries.map(({ n, delay_ms, deduplication_id }) =>
    producer.send(key, { n }, { delayMs: delay_ms, deduplicationId: deduplication_id }),
  );
  // Node ends the process for a rejection that has no handler yet.
  await Promise.allSettled(sends);
  for (const [index, { n }] of entries.entries()) {
    print({ event: "sent", n, id: await sends[index] });
  }
  await producer.close();
}

async function list(
  { iterate }: Client,
  { call, key, group, page, id_map: idMap }: Order,
): Promise<void> {
  const limit = ifSet(page, BigInt);
  const item = (id: string) => print({ event: "item", id });
  if (call === "range") {
    for await (const { id } of iterate.stream.range({ key, limit })) item(id);
  } else if (call === "pending") {
    for await (const { id } of iterate.stream.listPending({ key, group, limit })) item(id);
  } else if (call === "delayed") {
    for await (const { handle } of iterate.stream.listDelayed({ key, limit })) item(handle);
  } else if (call === "keys") {
    for await (const name of iterate.key.scan({ limit })) item(name);
  } else if (call === "ids") {
    for await (const id of iterate.bitmap.listIds({ key, limit })) item(id);
  } else if (call === "bit_ids") {
    for await (const id of iterate.bitmap.listBitIds({ key, idMap, limit })) item(id);
  } else if (call === "cells") {
    for await (const { geohash } of iterate.geo.countCells({ key, precision: 10 })) item(geohash);
  } else {
    throw new Error(`no such call: ${call}`);
  }
}

async function call(client: Client, { key }: Order): Promise<void> {
  const lines = createInterface(process.stdin)[Symbol.asyncIterator]();
  while (!(await lines.next()).done) {
    const { length } = await client.stream.length({ key });
    print({ event: "answer", length: Number(length) });
  }
}

async function callWithKey(client: Client, method: string, key: string): Promise<void> {
  const streams = [{ key, after: "0" }];
  if (method === "Add") {
    await client.stream.add({ key, entries: [{ fields: toFields({ n: "0" }) }] });
  } else if (method === "Exists") {
    await client.key.exists({ keys: [key] });
  } else if (method === "Merge") {
    await client.hyperloglog.merge({ destination: `${key}:sum` });
  } else if (method === "Fetch") {
    await client.stream.fetch({ streams });
  } else if (method === "Execute") {
    await client.batch.execute({ commands: [{ keyExists: { keys: [key] } }] });
  } else if (method === "Read") {
    const events = client.read({ streams });
    await events.next();
    await events.return();
  } else {
    throw new Error(`no such method: ${method}`);
  }
}

async function route(client: Client): Promise<void> {
  for await (const line of createInterface(process.stdin)) {
    const [method = "", key = ""] = line.split(" ");
    await callWithKey(client, method, key);
    print({ event: "answer" });
  }
}

try {
  const order = JSON.parse(process.argv[2] ?? "") as Order;
  const play = new Map(Object.entries({ consume, produce, list, call, route })).get(order.role);
  if (!play) throw new Error(`no such role: ${order.role}`);
  const client = connect(order.addresses, {
    pipelining: order.pipelining,
    directRouting: order.no_direct_routing ? false : undefined,
  });
  await play(client, order);
  client.close();
} catch (error) {
  const reason = (error instanceof FourfoldError && error.reason) || "";
  print({ event: "error", reason, message: (error as Error).message });
  process.exit(1);
}
