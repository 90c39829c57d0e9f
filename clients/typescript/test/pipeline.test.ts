import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { durationMs } from "@bufbuild/protobuf/wkt";
import { Code, toFields, type FourfoldError } from "fourfold";
import { startPeer } from "./peer.js";
import { clientOf, environment, Server, start } from "./server.js";
import { fill, LIMIT, numbers, recorder, stored, until } from "./support.js";

const pipelining = true;
const LENGTH = { case: "streamLength", value: { length: 1n } } as const;

test("results and errors are those of a call", LIMIT, async (t) => {
  const tokens = join(environment("FOURFOLD_FIXTURES"), "tokens");
  const { address } = await Server.start(t, "--tokens", tokens);
  const plain = clientOf(t, address, { token: "secret" });
  const piped = clientOf(t, address, { token: "secret", pipelining });
  await fill(piped, "s", 2);
  assert.deepEqual(await stored(piped, "s"), await stored(plain, "s"));
  assert.deepEqual(await piped.key.count({}), await plain.key.count({}));
  const request = { key: "s" };
  const { code, message } = await plain.bitmap.setBit(request).then(
    () => assert.fail(),
    (error: FourfoldError) => error,
  );
  await assert.rejects(piped.bitmap.setBit(request), { code, message, reason: "WRONGTYPE" });
  const stranger = clientOf(t, address, { token: "wrong", pipelining });
  await assert.rejects(stranger.key.count({}), { reason: "UNAUTHENTICATED" });
});

test("only small calls that do not block go through the stream", LIMIT, async (t) => {
  const peer = await startPeer(t);
  const client = clientOf(t, peer.address, { pipelining });
  const large = [{ fields: toFields({ n: "x".repeat(17_000) }) }];
  const ownCall = { code: Code.UNIMPLEMENTED };
  await assert.rejects(client.stream.add({ key: "s", entries: large }), ownCall);
  await assert.rejects(client.stream.fetch({ block: {} }), ownCall);
  await assert.rejects(client.batch.execute({}), ownCall);
  assert.equal(peer.streams.length, 0);

  const fetched = client.stream.fetch({});
  peer.reply(await peer.take(), { case: "streamFetch", value: {} });
  assert.deepEqual((await fetched).batches, []);
});

test("each write is applied once through a kill", LIMIT, async (t) => {
  const { server, client: plain } = await start(t);
  const client = clientOf(t, server.address, { pipelining });
  const ids: string[] = [];
  let restarted = false;
  const writers = numbers(64).map(async (n) => {
    const request = { key: "s", entries: [{ fields: toFields({ n }) }] };
    while (!restarted) ids.push(...(await client.stream.add(request)).ids);
  });
  await until(async () => Number((await plain.stream.length({ key: "s" })).length) > 500);
  assert.equal((await plain.admin.status({})).subscriptions, 1n);
  await server.kill();
  await server.restart();
  restarted = true;
  await Promise.all(writers);
  assert.deepEqual((await stored(client, "s")).map(({ id }) => id).sort(), ids.sort());
});

test("a stream that ends is opened again for the same write", LIMIT, async (t) => {
  const peer = await startPeer(t);
  const client = clientOf(t, peer.address, { pipelining, localReads: true });
  const call = client.bitmap.setBit({ key: "k" });
  const first = await peer.take();
  peer.streams[0]?.end();
  const second = await peer.take();
  peer.reply(second, { case: "bitmapSetBit", value: {} });
  await call;
  const request = first.command?.request;
  assert.ok(request?.case === "bitmapSetBit" && request.value.requestId);
  assert.deepEqual(second.command, first.command);
  const headers = peer.streams.flatMap(({ metadata }) => metadata.get("fourfold-read"));
  assert.deepEqual(headers, ["local", "local"]);
});

test("an idle stream ends, which is no outage", LIMIT, async (t) => {
  const peer = await startPeer(t);
  const { logger, lines } = recorder();
  const client = clientOf(t, peer.address, { pipelining, logger, retryBudgetMs: 0 });
  for (const index of [0, 1]) {
    const call = client.stream.length({ key: "s" });
    peer.reply(await peer.take(), LENGTH);
    assert.equal((await call).length, 1n);
    await once(peer.streams[index] ?? assert.fail(), "cancelled");
  }
  assert.deepEqual(lines, []);
});

test("a process exits without closing its client", LIMIT, async (t) => {
  const { address } = await Server.start(t);
  const program = `import { connect } from "fourfold";
    const client = connect("${address}", { pipelining: true });
    console.log((await client.stream.length({ key: "s" })).length);`;
  const flags = ["--input-type=module", "--eval", program];
  const { stdout } = await promisify(execFile)(process.execPath, flags, { signal: t.signal });
  assert.equal(stdout, "0n\n");
});

test("a strange reply is not retried", LIMIT, async (t) => {
  const peer = await startPeer(t);
  const client = clientOf(t, peer.address, { pipelining });
  for (const answer of [
    async () => peer.reply(await peer.take(), undefined),
    async () => peer.reply(await peer.take(), { case: "keyExists", value: {} }),
    () => peer.take().then(() => peer.streams.at(-1)?.write(Buffer.of(0xff))),
  ]) {
    const call = client.stream.length({ key: "s" });
    await Promise.all([answer(), assert.rejects(call, { code: Code.DATA_LOSS })]);
  }
});

test("a deadline, an abort or a close ends the wait", LIMIT, async (t) => {
  const peer = await startPeer(t);
  const client = clientOf(t, peer.address, { pipelining });
  const stop = new AbortController();
  const aborted = client.key.count({}, { signal: stop.signal });
  const closed = client.key.count({});
  assert.equal((await peer.take()).timeout, undefined);
  await peer.take();
  await assert.rejects(client.key.count({}, { timeoutMs: 200 }), { code: Code.DEADLINE_EXCEEDED });
  const timeoutMs = durationMs((await peer.take()).timeout ?? assert.fail());
  assert.ok(timeoutMs > 0 && timeoutMs <= 200);
  stop.abort();
  await assert.rejects(aborted, { code: Code.CANCELLED, message: "the call was aborted" });
  client.close();
  await Promise.all([
    assert.rejects(closed, { code: Code.CANCELLED, message: "the client is closed" }),
    once(peer.streams[0] ?? assert.fail(), "cancelled"),
  ]);
});

test("callers past the limit wait, and can withdraw", LIMIT, async (t) => {
  const peer = await startPeer(t);
  const client = clientOf(t, peer.address, { pipelining });
  const stop = new AbortController();
  const keys = numbers(1027).map((n) => n.padStart(1000));
  const calls = Promise.allSettled(
    keys.map((key, n) => client.stream.length({ key }, n === 1024 ? { signal: stop.signal } : {})),
  );
  const first = await peer.take();
  for (let n = 1; n < 1024; n++) await peer.take();
  stop.abort();
  peer.reply(first, LENGTH);
  const request = (await peer.take()).command?.request;
  assert.equal(request?.case === "streamLength" && request.value.key, keys[1025]);
  assert.equal(peer.frames.at(-1)?.commands, 1);
  assert.ok(peer.frames.every(({ bytes }) => bytes < 270_000));
  client.close();
  await calls;
});
