// The shared scenarios cover a forward range, pending and delayed entries, and keys.
import assert from "node:assert/strict";
import { test } from "node:test";
import { start } from "./server.js";
import { collect, fill, LIMIT, numbers } from "./support.js";

const namesOf = (items: { name: string }[]) => items.map(({ name }) => name);

/** Together they pass the 1 MiB at which a reply is cut. */
const LONG_NAMES = numbers(300).map((n) => n.padStart(4000, "0"));

test("a range in reverse keeps its lower bound", LIMIT, async (t) => {
  const { client } = await start(t);
  await fill(client, "s", 6);
  const request = { key: "s", start: "2", reverse: true, limit: 2n };
  const ids = (await collect(client.iterate.stream.range(request))).map(({ id }) => id);
  assert.deepEqual(ids, ["6-0", "5-0", "4-0", "3-0", "2-0"]);
});

test("set bits", LIMIT, async (t) => {
  const { client } = await start(t);
  const offsets = [0n, 1n, 9n, 70_000n, 70_001n];
  await client.bitmap.setBits({ key: "b", offsets, value: true });
  assert.deepEqual(await collect(client.iterate.bitmap.listBits({ key: "b", limit: 2n })), offsets);

  // Either would otherwise yield nothing.
  const { listBits, listBitIds } = client.iterate.bitmap;
  await assert.rejects(listBits({ key: "b", idMap: "users" }).next(), /use listBitIds/);
  await assert.rejects(listBitIds({ key: "b" }).next(), /idMap is required/);
});

test("geo members, matches and fences", LIMIT, async (t) => {
  const { client } = await start(t);
  const { list, scan, search, listFences } = client.iterate.geo;
  const [key, position] = ["g", { longitude: 116, latitude: 39 }];
  await client.geo.add({ key, members: LONG_NAMES.map((name) => ({ name, position })) });
  const listed = await collect(list({ key, offset: 1n, limit: 70n }));
  assert.deepEqual(namesOf(listed), LONG_NAMES.slice(1));
  assert.deepEqual(namesOf(await collect(scan({ key, limit: 70n }))).sort(), LONG_NAMES);

  const near = { key, fromPosition: position, radius: 100 };
  assert.ok((await client.geo.search(near)).nextPageToken);
  assert.deepEqual(namesOf(await collect(search(near))), LONG_NAMES);

  const circle = { center: position, radius: 100 };
  const fences = LONG_NAMES.map((name) => ({ name, circle, streamKey: "events" }));
  await client.geo.setFences({ key: "fenced", fences });
  assert.ok((await client.geo.listFences({ key: "fenced" })).nextName);
  assert.deepEqual(namesOf(await collect(listFences({ key: "fenced" }))), LONG_NAMES);
});

test("groups and consumers", LIMIT, async (t) => {
  const { client } = await start(t);
  const { listGroups, listConsumers } = client.iterate.stream;
  const [key, group] = ["s", LONG_NAMES[0]];
  await Promise.all(
    LONG_NAMES.map((group) => client.stream.createGroup({ key, group, createStream: true })),
  );
  assert.ok((await client.stream.listGroups({ key })).nextName);
  assert.deepEqual(namesOf(await collect(listGroups({ key }))), LONG_NAMES);

  await client.stream.importGroup({ key, group, consumers: LONG_NAMES.map((name) => ({ name })) });
  assert.ok((await client.stream.listConsumers({ key, group })).nextName);
  assert.deepEqual(namesOf(await collect(listConsumers({ key, group }))), LONG_NAMES);
});
