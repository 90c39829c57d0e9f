// The shared scenarios cover what a transaction does. This is about its misuse.
import assert from "node:assert/strict";
import { test } from "node:test";
import type { Transaction } from "fourfold";
import { start } from "./server.js";
import { fill, LIMIT, storedNumbers } from "./support.js";

test("a command is checked and copied at once, and none comes late", LIMIT, async (t) => {
  const { client } = await start(t);
  await fill(client, "in", 1);
  const stop = new AbortController();
  const options = { keys: ["in"], group: "g", createGroup: true, signal: stop.signal };
  const seen: Transaction[] = [];
  await client.consume(options, (_, { transaction }) => {
    stop.abort();
    seen.push(transaction);
    const field = { name: "n", text: "first" };
    const command = { streamAdd: { key: "out", entries: [{ fields: [field] }] } };
    transaction.attach(command);
    field.text = "second";
    transaction.attach(command);
    assert.throws(() => transaction.attach({ stremAdd: {} } as object), /"stremAdd"/);
    assert.throws(() => transaction.attach({ bitmapSetBit: { offset: -1n } }), /offset/);
  });
  assert.deepEqual(await storedNumbers(client, "out"), ["first", "second"]);
  assert.throws(() => seen[0]?.append("out", { n: "late" }), /has returned/);
});
