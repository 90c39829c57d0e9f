import assert from "node:assert/strict";
import { test } from "node:test";
import { create } from "@bufbuild/protobuf";
import { StreamServiceAddRequestSchema, text } from "fourfold";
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
