import assert from "node:assert/strict";
import { test } from "node:test";
import { create } from "@bufbuild/protobuf";
import { BitOperation, StreamServiceAddRequestSchema, text } from "fourfold";
import { start } from "./server.js";
import { collect, LIMIT, storedNumbers } from "./support.js";

const entries = [{ fields: [{ name: "n", text: "0" }] }];

test("a oneof's member may stand under its own name, at any depth", LIMIT, async (t) => {
  const { client } = await start(t);
  const request = { key: "s", entries, delay: { seconds: 60n } };
  const before = structuredClone(request);
  await client.stream.add(request);
  assert.deepEqual(request, before);
  await client.batch.execute({ commands: [{ streamAdd: request }] });
  await client.batch.execute({ commands: [{ request: { case: "streamAdd", value: request } }] });
  await client.stream.add({ ...create(StreamServiceAddRequestSchema), ...request });

  assert.deepEqual(await storedNumbers(client, "s"), []);
  const delayed = await collect(client.iterate.stream.listDelayed({ key: "s" }));
  assert.deepEqual(
    delayed.map(({ entry }) => entry && text(entry, "n")),
    ["0", "0", "0", "0"],
  );
});

test("nothing in a request is dropped in silence", LIMIT, async (t) => {
  const { client } = await start(t);
  const refused = (work: Promise<unknown>, message: RegExp) =>
    assert.rejects(work, { name: "TypeError", message });
  const add = (more: object) => client.stream.add({ key: "s", entries, ...more });
  const minute = { seconds: 60n };

  await refused(add({ dealy: minute }), /AddRequest has no property "dealy"/);
  await refused(add({ constructor: 1 }), /no property "constructor"/);
  await refused(add({ delay: { minutes: 1 } }), /\.delay has no property "minutes"/);
  await refused(add({ entries: [{ n: "0" }] }), /\.entries\[0\] has no property "n"/);
  await refused(add({ entries: entries[0] }), /\.entries must be an array/);
  await refused(add({ delay: 60 }), /\.delay must be an object/);
  await refused(add({ dueTime: new Date() }), /\.dueTime must be an object/);
  await refused(add({ due: { delay: minute } }), /not "delay"/);
  await refused(add({ due: { case: "after", value: minute } }), /no case "after"/);
  await refused(add({ due: { case: "delay" } }), /no value/);
  await refused(add({ delay: minute, dueTime: minute }), /both "delay" and "dueTime"/);
  await refused(add({ delay: minute, due: { case: "dueTime", value: minute } }), /both/);

  const stray = { stray: 1 } as object;
  await refused(client.bitmap.export(stray).next(), /"stray"/);
  await refused(client.read({ streams: [stray] }).next(), /"stray"/);
  await refused(client.iterate.key.scan(stray).next(), /"stray"/);
  await refused(client.producer().send("s", { n: "0" }, stray), /"stray"/);
  for (const createGroup of [stray, { policy: stray }]) {
    const consuming = client.consume({ keys: ["s"], group: "g", createGroup }, () => assert.fail());
    await refused(consuming, /"stray"/);
  }
  assert.equal((await client.key.exists({ keys: ["s"] })).count, 0n);
});

test("a map is an object with any names", LIMIT, async (t) => {
  const { client } = await start(t);
  const position = { longitude: 116, latitude: 39 };
  const add = (attributes: Record<string, string>) =>
    client.geo.add({ key: "cars", members: [{ name: "a", position, attributes }] });
  const attributes = { class: "xl", case: "1", value: "2", constructor: "3" };
  await add(attributes);
  const where = [{ attribute: "class", equals: "xl" }];
  const { matches } = await client.geo.search({
    key: "cars",
    fromPosition: position,
    radius: 9,
    where,
  });
  assert.equal(matches.length, 1);
  await client.batch.transact({
    conditions: [{ member: { key: "cars", name: "a", attributes } }],
    commands: [{ geoCount: { key: "cars" } }],
  });

  // A Map has no properties, and would be sent as no attributes.
  const map = new Map([["class", "s"]]) as unknown as Record<string, string>;
  await assert.rejects(add(map), { name: "TypeError", message: /\.attributes must be an object/ });
});

test("a message that nests itself is checked at every depth", LIMIT, async (t) => {
  const { client } = await start(t);
  const days = { mon: ["ann", "bob"], tue: ["cy"], paid: ["bob", "cy", "dee"] };
  for (const [key, ids] of Object.entries(days)) {
    await client.bitmap.setBits({ key, idMap: "users", ids, value: true });
  }
  const paidOn = (day: object) => {
    const either = { operation: BitOperation.OR, operands: [{ key: "mon" }, day] };
    const operands = [{ combination: either }, { key: "paid" }];
    const combination = { operation: BitOperation.AND, operands };
    return collect(client.iterate.bitmap.listBitIds({ combination, idMap: "users" }));
  };
  assert.deepEqual(await paidOn({ key: "tue" }), ["bob", "cy"]);
  await assert.rejects(
    paidOn({ kye: "tue" }),
    /operands\[0\]\.combination\.operands\[1\] has no property "kye"/,
  );
});
