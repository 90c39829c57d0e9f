import assert from "node:assert/strict";
import { test } from "node:test";
import { binary, Producer, type Client, type Fields } from "fourfold";
import { start } from "./server.js";
import { LIMIT, numbers, stored, storedNumbers } from "./support.js";

/** A producer on the real service, and the size of each batch that it sends. */
function observed(client: Client, bufferBytes?: number) {
  const batches: number[] = [];
  const add: Client["stream"]["add"] = (request) => {
    batches.push(request.entries?.length ?? 0);
    return client.stream.add(request);
  };
  return { batches, producer: new Producer({ ...client.stream, add }, { bufferBytes }) };
}

test("batches are capped, keep their order and are flushed by close", LIMIT, async (t) => {
  const { client } = await start(t);
  const { producer, batches } = observed(client);
  for (const n of numbers(2500)) void producer.send("small", { n });
  await producer.flush();
  assert.deepEqual(batches.splice(0), [1000, 1000, 500]);
  assert.deepEqual(await storedNumbers(client, "small"), numbers(2500));

  for (const n of numbers(5)) void producer.send("large", { n, pad: new Uint8Array(400_000) });
  await producer.close();
  assert.deepEqual(batches, [2, 2, 1]);
  assert.deepEqual(await storedNumbers(client, "large"), numbers(5));
  await assert.rejects(producer.send("small", { n: "late" }), /closed/);
});

test("a batch holds only neighbours that can share a call", LIMIT, async (t) => {
  const { client } = await start(t);
  const { producer, batches } = observed(client);
  const hour = { delayMs: 3_600_000 };
  const once = (deduplicationId: string) => ({ deduplicationId });
  const options = [
    {},
    { delayMs: 0 },
    hour,
    hour,
    { delayMs: 7_200_000 },
    once("x"),
    once("y"),
    {},
  ];
  await Promise.all(options.map((each, n) => producer.send("s", { n: `${n}` }, each)));
  assert.deepEqual(batches, [2, 2, 1, 2, 1]);
  assert.deepEqual(await storedNumbers(client, "s"), ["0", "1", "5", "6", "7"]);
});

test("producers of different names keep their deduplication IDs apart", LIMIT, async (t) => {
  const { client } = await start(t);
  for (const [n, name] of ["east", "west", "east"].entries()) {
    await client.producer({ name }).send("s", { n: `${n}` }, { deduplicationId: "x" });
  }
  assert.deepEqual(await storedNumbers(client, "s"), ["0", "1"]);
});

test("a full buffer makes senders wait in order", LIMIT, async (t) => {
  const { client } = await start(t);
  const { producer, batches } = observed(client, 25_000);
  const pad = (n: string) => new Uint8Array(n === "4" ? 50_000 : 10_000);
  let settled = 0;
  for (const n of numbers(7)) void producer.send("s", { n, pad: pad(n) }).then(() => settled++);
  await producer.ready();
  assert.ok(settled >= 4);
  await producer.close();
  assert.deepEqual(batches, [2, 2, 1, 2]);
  assert.deepEqual(await storedNumbers(client, "s"), numbers(7));
});

test("a bad entry fails alone", LIMIT, async (t) => {
  const { client } = await start(t);
  const producer = client.producer();
  const send = (fields: Fields) => producer.send("s", fields);
  await Promise.all([
    send({ n: "0" }),
    assert.rejects(send({}), { reason: "INVALID_ARGUMENT" }),
    send({ n: "1" }),
    assert.rejects(send({ big: new Uint8Array(2 << 20) }), { reason: "TOO_LARGE" }),
    assert.rejects(send({ n: 5 as unknown as string }), TypeError),
    send({ n: "2" }),
  ]);
  assert.deepEqual(await storedNumbers(client, "s"), numbers(3));
});

test("a stream that is nearly full takes what fits", LIMIT, async (t) => {
  const { client } = await start(t);
  const retention = { maxLength: 3n, refuseWhenFull: true };
  await client.stream.configure({ key: "s", createStream: true, retention });
  const producer = client.producer();
  const sends = numbers(5).map((n) => producer.send("s", { n }));
  await Promise.all(sends.slice(3).map((send) => assert.rejects(send, { reason: "STREAM_FULL" })));
  assert.deepEqual(await storedNumbers(client, "s"), numbers(3));
});

test("the sender may reuse its buffer at once", LIMIT, async (t) => {
  const { client } = await start(t);
  const raw = Buffer.of(1);
  const sent = client.producer().send("s", { raw });
  raw[0] = 2;
  await sent;
  const values = (await stored(client, "s")).map((entry) => binary(entry, "raw"));
  assert.deepEqual(values, [Uint8Array.of(1)]);
});
