import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { create } from "@bufbuild/protobuf";
import * as fourfold from "fourfold";
import { binary, BitOperation, Code, FourfoldError, text, toFields } from "fourfold";
import { start } from "./server.js";
import { fill, LIMIT, stored } from "./support.js";

test("the example covers the four families, and exits by itself", LIMIT, async (t) => {
  const { server } = await start(t);
  const example = fileURLToPath(new URL("../examples/tour.js", import.meta.url));
  const { stdout } = await promisify(execFile)(process.execPath, [example, server.address], LIMIT);
  assert.deepEqual(stdout.trimEnd().split("\n"), [
    "signed in on both days: 1",
    "visitors: 2",
    "car 33: 1.7 km",
    "order A: created",
    "order A: paid",
    "order A: shipped",
  ]);
});

test("every generated service is a property of the client", LIMIT, async (t) => {
  const { client } = await start(t);
  const services = Object.keys(fourfold).filter((name) => name.endsWith("Service"));
  const names = services.map((name) => name.replace(/Service$/, "").toLowerCase());
  assert.deepEqual(Object.keys(client).sort(), names.sort());

  const { results } = await client.batch.execute({
    commands: [
      { request: { case: "bitmapSetBit", value: { key: "b", offset: 7n, value: true } } },
      { request: { case: "streamLength", value: { key: "b" } } },
    ],
  });
  assert.deepEqual(
    results.map(({ response }) => response.case),
    ["bitmapSetBit", "error"],
  );
  assert.equal((await client.key.exists({ keys: ["b"] })).count, 1n);
  assert.match((await client.admin.status({})).version, /^\d+\./);
  const exported = [];
  for await (const { data } of client.bitmap.export({ key: "b" })) exported.push(...data);
  assert.deepEqual(exported, [1]);
});

test("binary and Chinese text come back as they were written", LIMIT, async (t) => {
  const { client } = await start(t);
  const raw = Uint8Array.from({ length: 256 }, (_, byte) => byte);
  const fields = toFields([
    ["状态", "已付款"],
    ["raw", raw],
    ["状态", ""],
  ]);
  await client.stream.add({ key: "订单", entries: [{ fields }] });
  const [entry] = await stored(client, "订单");
  assert.ok(entry);
  assert.deepEqual(entry.fields, fields);
  assert.equal(text(entry, "状态"), "已付款");
  assert.deepEqual(binary(entry, "raw"), raw);
  assert.equal(text(entry, "missing"), undefined);
});

test("IDs, offsets and integers are exact past 2^53 and 2^31", LIMIT, async (t) => {
  const { client } = await start(t);
  const big = 2n ** 53n + 1n;
  const id = `${big}-${big}`;
  await client.stream.add({ key: "s", entries: [{ id, fields: toFields({ n: "0" }) }] });
  assert.equal(await client.producer().send("s", { n: "1" }), `${big}-${big + 1n}`);

  const offset = 2n ** 31n + 5n;
  await client.bitmap.setBit({ key: "b", offset, value: true });
  assert.equal((await client.bitmap.find({ key: "b", value: true })).offset, offset);

  const { results } = await client.bitmap.fields({
    key: "f",
    operations: [{ bits: 64, signed: true, action: { case: "increment", value: big } }],
  });
  assert.equal(results[0]?.value, big);
});

test("an error has its code, reason and message", LIMIT, async (t) => {
  const { client } = await start(t);
  await fill(client, "s", 1);
  const wrongType = { code: Code.FAILED_PRECONDITION, reason: "WRONGTYPE", message: /\w+/ };
  await assert.rejects(client.bitmap.count({ key: "s" }), FourfoldError);
  await assert.rejects(client.bitmap.count({ key: "s" }), wrongType);
  await assert.rejects(client.bitmap.export({ key: "s" }).next(), wrongType);
  await assert.rejects(client.bitmap.getBit({ key: "b", offset: -1n }), /uint64/);
});

test("a write gets a fresh request ID unless it has one", LIMIT, async (t) => {
  const { client } = await start(t);
  const request = create(fourfold.StreamServiceAddRequestSchema, {
    key: "s",
    entries: [{ fields: toFields({ n: "0" }) }],
  });
  assert.notDeepEqual(await client.stream.add(request), await client.stream.add(request));
  assert.equal(request.requestId, "");
  request.requestId = "mine";
  assert.deepEqual(await client.stream.add(request), await client.stream.add(request));
});

test("calls that only read are accepted", LIMIT, async (t) => {
  const { client } = await start(t);
  await client.bitmap.setBit({ key: "b", offset: 7n, value: true });
  const combined = await client.bitmap.combine({ operation: BitOperation.OR, keys: ["b"] });
  assert.equal(combined.count, 1n);
  const fields = await client.bitmap.fields({ key: "b", operations: [{ bits: 8 }] });
  assert.equal(fields.results[0]?.value, 1n);
  const { results } = await client.batch.execute({
    commands: [{ request: { case: "bitmapCount", value: { key: "b" } } }],
  });
  assert.equal(results[0]?.response.case, "bitmapCount");
});

test("a timeout, a signal and closing each end a blocked call", LIMIT, async (t) => {
  const { client } = await start(t);
  const request = { streams: [{ key: "s" }], block: {} };
  await assert.rejects(client.stream.fetch(request, { timeoutMs: 50 }), {
    code: Code.DEADLINE_EXCEEDED,
  });
  await assert.rejects(client.stream.fetch(request, { signal: AbortSignal.timeout(50) }), {
    code: Code.CANCELLED,
  });
  const closed = { code: Code.CANCELLED, message: "the client is closed" };
  const blocked = assert.rejects(client.stream.fetch(request), closed);
  const reading = assert.rejects(client.read({ streams: [{ key: "s" }] }).next(), closed);
  await client.admin.status({});
  client.close();
  await Promise.all([blocked, reading, assert.rejects(client.admin.status({}), closed)]);
});
