import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Code, connect, text, toFields } from "fourfold";
import { startProxy } from "./proxy.js";
import { clientOf, environment, Server, start } from "./server.js";
import {
  latch,
  LIMIT,
  numbers,
  pending,
  recorder,
  stored,
  storedNumbers,
  until,
} from "./support.js";

test("a dead address and a silent one are passed over", LIMIT, async (t) => {
  const [live, dead] = await Promise.all([Server.start(t), Server.start(t)]);
  const silent = await startProxy(t, live.address);
  silent.muteNew();
  await dead.kill();
  const addresses = [dead.address, silent.address, live.address];
  const options = { connectTimeoutMs: 300 };

  const id = await clientOf(t, addresses, options).producer().send("s", { n: "0" });
  const reader = clientOf(t, addresses, options).read({ streams: [{ key: "s", after: "0" }] });
  const { value } = await reader.next();
  assert.equal(value?.type === "entry" && value.entry.id, id);
});

test("retries end with the budget or the deadline", LIMIT, async (t) => {
  const { server, client } = await start(t);
  await server.kill();
  await assert.rejects(clientOf(t, server.address, { retryBudgetMs: 100 }).admin.status({}), {
    code: Code.UNAVAILABLE,
    reason: undefined,
  });
  await assert.rejects(client.admin.status({}, { timeoutMs: 100 }), {
    code: Code.DEADLINE_EXCEEDED,
  });
});

test("a write whose reply was lost is stored once", LIMIT, async (t) => {
  const { server, client: direct } = await start(t);
  const proxy = await startProxy(t, server.address);
  const client = clientOf(t, proxy.address);
  await client.admin.status({});
  proxy.muteOpen();
  const reply = client.stream.add({ key: "s", entries: [{ fields: toFields({ n: "0" }) }] });
  await until(async () => (await direct.stream.length({ key: "s" })).length === 1n);
  proxy.cut();
  assert.deepEqual(
    (await reply).ids,
    (await stored(direct, "s")).map(({ id }) => id),
  );
});

test("a blocked call outlasts the probes, even a blocked event loop", LIMIT, async (t) => {
  const { server } = await start(t);
  const { logger, lines } = recorder();
  const client = clientOf(t, server.address, { logger, retryBudgetMs: 0 });
  const request = { streams: [{ key: "s" }], block: { seconds: 11n } };
  const blocked = client.stream.fetch(request);
  await client.admin.status({});
  // This is the busy program under test.
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5000);
  assert.deepEqual((await blocked).batches, []);
  assert.deepEqual(lines, []);
});

test("calls with short timeouts leave a silent connection too", LIMIT, async (t) => {
  const { server } = await start(t);
  const proxy = await startProxy(t, server.address);
  const { logger, lines } = recorder();
  const client = clientOf(t, proxy.address, { logger });
  await client.admin.status({});
  proxy.muteOpen();
  await until(() => client.admin.status({}, { timeoutMs: 500 }).then(Boolean, () => false));
  assert.equal(lines.length, 2);
  assert.match(String(lines[0]), /stopped answering/);
});

test("a kill under a producer, a reader and a consumer loses nothing", LIMIT, async (t) => {
  const { server, client } = await start(t);
  const all = numbers(3000);
  const underWay = latch();
  const stop = new AbortController();
  const handled = new Set<string | undefined>();
  let reconnects = -1;
  const consuming = client.consume(
    {
      keys: ["s"],
      group: "g",
      concurrency: 8,
      createGroup: {},
      signal: stop.signal,
      onConnect: () => reconnects++,
    },
    (entry) => {
      handled.add(text(entry, "n"));
      if (handled.size === 300) underWay.open();
      if (handled.size === all.length) stop.abort();
    },
  );
  const read: (string | undefined)[] = [];
  const reading = (async () => {
    const request = { streams: [{ key: "s", after: "0" }], limit: BigInt(all.length) };
    for await (const event of client.read(request)) {
      read.push(event.type === "entry" ? text(event.entry, "n") : "gap");
    }
  })();
  // A small buffer spreads the entries over many calls, so that the kill lands among them.
  const producer = client.producer({ bufferBytes: 4096 });
  const sending = Promise.all(all.map((n) => producer.send("s", { n })));

  await underWay.opened;
  await server.kill();
  assert.ok(read.length < all.length);
  await server.restart();
  const [ids] = await Promise.all([sending, reading, consuming]);

  assert.deepEqual(await storedNumbers(client, "s"), all);
  assert.deepEqual(
    (await stored(client, "s")).map(({ id }) => id),
    ids,
  );
  assert.deepEqual(read, all);
  assert.deepEqual(handled, new Set(all));
  assert.ok(reconnects > 0);
  assert.deepEqual(await pending(client, "s", "g"), []);
});

test("TLS with a token", LIMIT, async (t) => {
  const fixture = (name: string) => join(environment("FOURFOLD_FIXTURES"), name);
  const { address } = await Server.start(
    t,
    ...["--tls-cert", fixture("server.pem"), "--tls-key", fixture("server.key")],
    ...["--tokens", fixture("tokens")],
  );
  const tls = { ca: readFileSync(fixture("ca.pem")) };
  const client = clientOf(t, address, { tls, token: "secret" });
  const id = await client.producer().send("s", { n: "0" });
  const request = { streams: [{ key: "s", after: "0" }] };
  const { value } = await client.read(request).next();
  assert.equal(value?.type === "entry" && value.entry.id, id);

  const wrong = clientOf(t, address, { tls, token: "wrong" });
  await assert.rejects(wrong.stream.length({ key: "s" }), {
    code: Code.UNAUTHENTICATED,
    reason: "UNAUTHENTICATED",
  });
  await assert.rejects(wrong.read(request).next(), { code: Code.UNAUTHENTICATED });

  for (const untrusted of [true, { ...tls, serverName: "other.invalid" }]) {
    const refused = clientOf(t, address, { tls: untrusted, token: "secret", retryBudgetMs: 0 });
    await assert.rejects(refused.stream.length({ key: "s" }), {
      code: Code.UNAVAILABLE,
      message: /cert/,
    });
  }
});

test("bad options are refused at once", LIMIT, async (t) => {
  const { server, client } = await start(t);
  assert.throws(() => connect([]), /address/);
  assert.throws(() => connect(server.address, { token: "secret\n" }), /white space/);
  assert.throws(() => connect(server.address, { retryBudgetMs: NaN }), /retryBudgetMs/);
  assert.throws(() => client.producer({ bufferBytes: 0 }), /bufferBytes/);
  const options = { keys: ["s"], group: "g", concurrency: 0 };
  await assert.rejects(
    client.consume(options, () => assert.fail()),
    /concurrency/,
  );
});
