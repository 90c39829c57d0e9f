import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { toFields, type ReadEvent } from "fourfold";
import { startProxy } from "./proxy.js";
import { clientOf, start } from "./server.js";
import { fill, latch, LIMIT, numbers, until } from "./support.js";

function label(event: ReadEvent | void): string | undefined {
  if (!event) return undefined;
  return event.type === "gap" ? `gap through ${event.trimmedThrough}` : event.entry.id;
}

test("a trim that overtook the reader is reported", LIMIT, async (t) => {
  const { client } = await start(t);
  await fill(client, "s", 5);
  await client.stream.trim({ key: "s", trim: { threshold: { case: "maxLength", value: 2n } } });
  const events = [];
  for await (const event of client.read({ streams: [{ key: "s", after: "1-0" }], limit: 2n })) {
    events.push(label(event));
  }
  assert.deepEqual(events, ["gap through 3-0", "4-0", "5-0"]);
});

test('a silent stream is replaced, and resumes from where "$" was', LIMIT, async (t) => {
  const { server, client: direct } = await start(t);
  const proxy = await startProxy(t, server.address);
  const connected = latch();
  const errors: string[] = [];
  const reader = clientOf(t, proxy.address).read(
    { streams: [{ key: "s", after: "$" }] },
    { stallTimeoutMs: 500, onConnect: connected.open, onError: (e) => errors.push(e.message) },
  );
  const first = reader.next();
  await connected.opened;
  proxy.muteOpen();
  await fill(direct, "s", 1);
  assert.equal(label((await first).value), "1-0");
  assert.equal(errors[0], "no frame in 500 ms");
});

test("time in the caller's code is not a stall", LIMIT, async (t) => {
  const { client } = await start(t);
  await fill(client, "s", 2);
  const request = { streams: [{ key: "s", after: "0" }], batchSize: 1n, limit: 2n };
  const events = [];
  for await (const event of client.read(request, { stallTimeoutMs: 1500, onError: assert.fail })) {
    // This is the slow work under test.
    if (events.push(label(event)) === 1) await setTimeout(1700);
  }
  assert.deepEqual(events, ["1-0", "2-0"]);
});

test("leaving the loop or aborting ends the subscription", LIMIT, async (t) => {
  const { client } = await start(t);
  await fill(client, "s", 1);
  for await (const event of client.read({ streams: [{ key: "s", after: "0" }] })) {
    assert.equal(label(event), "1-0");
    break;
  }
  const stop = new AbortController();
  const options = { signal: stop.signal, onConnect: () => stop.abort() };
  assert.equal((await client.read({ streams: [{ key: "s" }] }, options).next()).done, true);
  await until(async () => (await client.admin.status({})).subscriptions === 0n);
});

test("a wide reader resumes every stream", LIMIT, async (t) => {
  const { server, client } = await start(t);
  await fill(client, "1", 1);
  const connected = latch();
  const streams = numbers(300).map((key) => ({ key, after: "$" }));
  const reader = client.read({ streams }, { onConnect: connected.open });
  const next = async () => {
    const { value } = await reader.next();
    return `${value?.key}: ${label(value)}`;
  };
  const add = (key: string, id: string) =>
    client.stream.add({ key, entries: [{ id, fields: toFields({ n: "0" }) }] });
  const first = next();
  await connected.opened;
  await add("0", "1-0");
  assert.equal(await first, "0: 1-0");
  await add("2", "1-0");
  assert.equal(await next(), "2: 1-0");

  await server.kill();
  await server.restart();
  for (const key of ["0", "1", "299"]) await add(key, "2-0");
  const resumed = [await next(), await next(), await next()];
  assert.deepEqual(resumed.sort(), ["0: 2-0", "1: 2-0", "299: 2-0"]);
  await add("2", "3-0");
  assert.equal(await next(), "2: 3-0");
});
