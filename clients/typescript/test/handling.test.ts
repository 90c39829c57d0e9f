// What the shared scenarios cannot see of a consumer's limits and its log.
import assert from "node:assert/strict";
import { once } from "node:events";
import { test, type TestContext } from "node:test";
import { clientOf, Server } from "./server.js";
import { fill, latch, LIMIT, pending, recorder, until } from "./support.js";

const policy = { backoff: { initial: {} } };
const GROUP = { keys: ["s"], group: "g", createGroup: { policy } };

async function startLogged(t: TestContext) {
  const { logger, lines } = recorder();
  const { address } = await Server.start(t);
  return { client: clientOf(t, address, { logger }), lines };
}

test("a handler that heeds its signal fails, and reading goes on", LIMIT, async (t) => {
  const { client, lines } = await startLogged(t);
  await fill(client, "s", 1);
  const stop = new AbortController();
  const runs: bigint[] = [];
  await client.consume(
    { ...GROUP, maxHandlingMs: 100, signal: stop.signal },
    async ({ deliveries }, { signal }) => {
      if (runs.push(deliveries) === 1) await once(signal, "abort");
      else stop.abort();
    },
  );
  assert.deepEqual(runs, [1n, 2n]);
  assert.deepEqual(lines, [
    'warn: stream "s", group "g": entry 1-0 failed: "the handler ran for over 100 ms"',
  ]);
});

test("reading pauses while every slot is stuck, and a late result is void", LIMIT, async (t) => {
  const { client } = await startLogged(t);
  await fill(client, "s", 1);
  const stop = new AbortController();
  const [capped, release] = [latch(), latch()];
  const runs: bigint[] = [];
  const consuming = client.consume(
    { ...GROUP, maxHandlingMs: 100, signal: stop.signal, onError: capped.open },
    async ({ deliveries }) => {
      if (runs.push(deliveries) === 1) await release.opened;
      else stop.abort();
    },
  );
  await capped.opened;
  await until(async () => (await client.admin.status({})).subscriptions === 0n);
  await until(async () => (await pending(client, "s", "g"))[0]?.consumer === undefined);
  assert.deepEqual(runs, [1n]);
  release.open();
  await consuming;
  assert.deepEqual(runs, [1n, 2n]);
  assert.deepEqual(await pending(client, "s", "g"), []);
});

test("closing the client ends a consumer whose slots are stuck", LIMIT, async (t) => {
  const { client } = await startLogged(t);
  await fill(client, "s", 1);
  const capped = latch();
  const options = { ...GROUP, maxHandlingMs: 50, onError: capped.open };
  const consuming = client.consume(options, () => latch().opened);
  await capped.opened;
  await until(async () => (await pending(client, "s", "g"))[0]?.consumer === undefined);
  client.close();
  await assert.rejects(consuming, { message: "the client is closed" });
});

test("a policy is compared as the server keeps it", LIMIT, async (t) => {
  const { client, lines } = await startLogged(t);
  const policy = { ackDeadline: { seconds: 5n, nanos: 1 }, backoff: { initial: { seconds: 2n } } };
  await client.stream.createGroup({ key: "s", group: "g", createStream: true, policy });
  const joinWith = (createGroup: { policy: object }) => {
    const stop = new AbortController();
    const options = { ...GROUP, createGroup, signal: stop.signal, onConnect: () => stop.abort() };
    return client.consume(options, () => assert.fail());
  };
  await joinWith({ policy });
  assert.deepEqual(lines, []);
  await joinWith({ policy: { backoff: { ...policy.backoff, max: { seconds: 4n } } } });
  assert.match(lines.join(), /; backoff\.max is 4 s here and 128 s in the group; Update/);
});

test("a named consumer stays in its group, and a throwing logger is outlived", LIMIT, async (t) => {
  const { address } = await Server.start(t);
  const fallback = t.mock.method(console, "warn", () => undefined);
  const logger = { ...recorder().logger, warn: () => assert.fail("the disk is full") };
  const client = clientOf(t, address, { logger });
  await fill(client, "s", 1);
  const stop = new AbortController();
  await client.consume({ ...GROUP, consumer: "c", signal: stop.signal }, ({ deliveries }) => {
    if (deliveries === 1n) throw new Error("a\nb\u2028c\u009bd");
    stop.abort();
  });
  assert.match(String(fallback.mock.calls[0]?.arguments[0]), /"a\\nb\\u2028c\\u009bd"$/);
  const { consumers } = await client.stream.listConsumers({ key: "s", group: "g" });
  assert.deepEqual(
    consumers.map(({ name }) => name),
    ["c"],
  );
});
