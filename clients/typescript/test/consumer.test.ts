import assert from "node:assert/strict";
import { test } from "node:test";
import { FatalError, text, toFields } from "fourfold";
import { startProxy } from "./proxy.js";
import { clientOf, start } from "./server.js";
import { fill, latch, LIMIT, pending, stored, until } from "./support.js";

const GROUP = { keys: ["s"], group: "g", createGroup: true };

test("handlers run up to the concurrency, and share acks", LIMIT, async (t) => {
  const { client } = await start(t);
  await fill(client, "s", 96);
  const writes = async () => Number((await client.admin.status({})).appliedIndex);
  const stop = new AbortController();
  const [full, finish] = [latch(), latch()];
  let started = 0;
  const consuming = client.consume({ ...GROUP, concurrency: 32, signal: stop.signal }, async () => {
    if (++started === 32) full.open();
    if (started === 96) stop.abort();
    await finish.opened;
  });
  await full.opened;
  const before = await writes();
  assert.equal(started, 32);
  finish.open();
  await consuming;
  assert.deepEqual(await pending(client, "s", "g"), []);
  const made = (await writes()) - before;
  assert.ok(made < 96, `${made} writes for 96 entries`);
});

test("failures become dead letters, with their reasons", LIMIT, async (t) => {
  const { client } = await start(t);
  await fill(client, "s", 3);
  const stop = new AbortController();
  const policy = { maxDeliveries: 20n, deadLetterKey: "dead", backoff: { initial: {} } };
  const runs = new Map<string, bigint>();
  const consuming = client.consume(
    { ...GROUP, createGroup: { policy }, signal: stop.signal },
    ({ id, deliveries }) => {
      runs.set(id, deliveries);
      if (id === "1-0") throw new Error("坏".repeat(1000));
      if (id === "2-0") throw new FatalError("never");
    },
  );
  await until(async () => (await client.stream.length({ key: "dead" })).length === 2n);
  stop.abort();
  await consuming;
  assert.deepEqual(Object.fromEntries(runs), { "1-0": 20n, "2-0": 1n, "3-0": 1n });
  const reasons = (await stored(client, "dead")).map((entry) => text(entry, "dead_letter.reason"));
  assert.deepEqual(reasons, ["never", "坏".repeat(341)]);
  assert.deepEqual(await pending(client, "s", "g"), []);
});

test("with no policy, a retry delay brings a failed entry back", LIMIT, async (t) => {
  const { client } = await start(t);
  await fill(client, "s", 1);
  await client.stream.createGroup({ key: "s", group: "g", start: "0" });
  const stop = new AbortController();
  let runs = 0;
  await client.consume({ ...GROUP, retryDelayMs: 0, signal: stop.signal }, () => {
    if (++runs < 10) throw new Error("again");
    stop.abort();
  });
  assert.equal(runs, 10);
  assert.deepEqual(await pending(client, "s", "g"), []);
});

// The server's window is for each stream, so several streams make entries queue.
test("running and queued entries outlive their deadline", LIMIT, async (t) => {
  const { client } = await start(t);
  const keys = ["a", "b"];
  for (const key of keys) await fill(client, key, 1);
  const stop = new AbortController();
  const policy = { ackDeadline: { seconds: 1n, nanos: 500e6 }, backoff: { initial: {} } };
  const rival = async (key: string, seconds: bigint) => {
    const request = { streams: [{ key }], group: "g", consumer: "rival", block: { seconds } };
    const { batches } = await client.stream.fetchGroup(request);
    return batches.flatMap(({ entries }) => entries.map(({ deliveries }) => deliveries));
  };
  const taken: bigint[][] = [];
  const options = { ...GROUP, keys, createGroup: { policy }, signal: stop.signal };
  await client.consume(options, async ({ key }) => {
    const other = key === "a" ? "b" : "a";
    await until(async () => (await pending(client, other, "g")).length === 1);
    taken.push(...(await Promise.all([rival(key, 3n), rival(other, 0n)])));
    stop.abort();
  });
  // The queued one was given back, uncounted. A missed deadline would have counted.
  assert.deepEqual(taken, [[], [1n]]);
});

for (const policy of [undefined, { ackDeadline: { seconds: 600n } }]) {
  const kind = policy ? "with a policy" : "with no policy";
  test(`a drain finishes what runs and gives back the rest, ${kind}`, LIMIT, async (t) => {
    const { client } = await start(t);
    const keys = ["a", "b", "c", "d", "e"];
    for (const key of keys) {
      await fill(client, key, 2);
      await client.stream.createGroup({ key, group: "g", start: "0", policy });
    }
    const allPending = async () =>
      (await Promise.all(keys.map((key) => pending(client, key, "g")))).flat();
    const [stop, stopNext] = [new AbortController(), new AbortController()];
    const [full, finish] = [latch(), latch()];
    const runs: string[] = [];
    const draining = client.consume(
      { keys, group: "g", concurrency: 2, signal: stop.signal },
      async ({ key, id }) => {
        if (runs.push(`${key} ${id}`) === 2) full.open();
        await finish.opened;
      },
    );
    await full.opened;
    await until(async () => (await allPending()).length === 10);
    stop.abort();
    finish.open();
    await draining;
    assert.equal(runs.length, 2);
    const left = (await allPending()).map((e) => [e.consumer, e.deliveries]);
    assert.deepEqual(left, Array(8).fill([undefined, 0n]));

    await client.consume({ keys, group: "g", signal: stopNext.signal }, ({ key, id }) => {
      if (runs.push(`${key} ${id}`) === 10) stopNext.abort();
    });
    assert.deepEqual(
      runs.sort(),
      keys.flatMap((key) => [`${key} 1-0`, `${key} 2-0`]),
    );
  });
}

test("an entry that is resent while it runs is not run again", LIMIT, async (t) => {
  const { server, client: direct } = await start(t);
  const proxy = await startProxy(t, server.address);
  await fill(direct, "s", 1);
  const stop = new AbortController();
  const [running, reconnected, finish] = [latch(), latch(), latch()];
  const runs: string[] = [];
  const onConnect = () => runs.length > 0 && reconnected.open();
  const consuming = clientOf(t, proxy.address).consume(
    { ...GROUP, concurrency: 4, signal: stop.signal, onConnect },
    async ({ id }) => {
      runs.push(id);
      running.open();
      // Held entries are resent before new ones, so the resend has arrived by now.
      if (id === "2-0") finish.open();
      await finish.opened;
      stop.abort();
    },
  );
  await running.opened;
  proxy.cut();
  await reconnected.opened;
  await direct.stream.add({ key: "s", entries: [{ id: "2-0", fields: toFields({ n: "1" }) }] });
  await consuming;
  assert.deepEqual(runs, ["1-0", "2-0"]);
  assert.deepEqual(await pending(direct, "s", "g"), []);
});

test("a deleted entry is acknowledged without the handler", LIMIT, async (t) => {
  const { client } = await start(t);
  await fill(client, "s", 2);
  await client.stream.createGroup({ key: "s", group: "g", start: "0" });
  await client.stream.fetchGroup({ streams: [{ key: "s" }], group: "g", consumer: "c" });
  await client.stream.delete({ key: "s", ids: ["1-0"] });
  const stop = new AbortController();
  const runs: string[] = [];
  await client.consume({ ...GROUP, consumer: "c", signal: stop.signal }, ({ id }) => {
    runs.push(id);
    stop.abort();
  });
  assert.deepEqual(runs, ["2-0"]);
  assert.deepEqual(await pending(client, "s", "g"), []);
});

test("streams that share IDs are kept apart", LIMIT, async (t) => {
  const { client } = await start(t);
  const keys = ["a", "b"];
  for (const key of keys) await fill(client, key, 1);
  const stop = new AbortController();
  const runs: string[] = [];
  await client.consume({ ...GROUP, keys, signal: stop.signal }, ({ key, id }) => {
    if (runs.push(`${key} ${id}`) === 2) stop.abort();
  });
  assert.deepEqual(runs.sort(), ["a 1-0", "b 1-0"]);
  for (const key of keys) assert.deepEqual(await pending(client, key, "g"), []);
});

test("losing the group ends the consumer with the reason", LIMIT, async (t) => {
  const { client } = await start(t);
  await fill(client, "s", 1);
  const consuming = client.consume(GROUP, () => client.key.delete({ keys: ["s"] }));
  await assert.rejects(consuming, { reason: "NOGROUP" });
});
