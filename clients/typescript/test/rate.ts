// Prints the appends per second of 64 callers: rate unary|pipelined|redis ADDRESS SECONDS.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { connect } from "fourfold";
import { createClient } from "redis";

const CALLERS = 64;
const WARM_UP_SECONDS = 1;
const key = `rate-${randomUUID().slice(0, 8)}`;
const value = "x".repeat(100);

interface Target {
  append(): Promise<unknown>;
  length(): Promise<number>;
  deleteAndClose(): Promise<void>;
}

function fourfold(address: string, pipelining: boolean): Target {
  const client = connect(address, { pipelining });
  return {
    append: () =>
      client.stream.add({
        key,
        entries: [{ fields: [{ name: "v", value: { case: "text", value } }] }],
      }),
    length: async () => Number((await client.stream.length({ key })).length),
    deleteAndClose: () => client.key.delete({ keys: [key] }).then(() => client.close()),
  };
}

/** node-redis pipelines by itself, and is faster here than ioredis. */
async function redis(address: string): Promise<Target> {
  const client = await createClient({ url: `redis://${address}` }).connect();
  return {
    append: () => client.xAdd(key, "*", { v: value }),
    length: () => client.xLen(key),
    deleteAndClose: () => client.del(key).then(() => client.destroy()),
  };
}

async function run(target: Target, seconds: number): Promise<{ calls: number; rate: number }> {
  const start = performance.now();
  let calls = 0;
  const caller = async () => {
    for (; performance.now() - start < seconds * 1000; calls++) await target.append();
  };
  await Promise.all(Array.from({ length: CALLERS }, caller));
  return { calls, rate: (calls * 1000) / (performance.now() - start) };
}

const [mode = "", address, seconds] = process.argv.slice(2);
if (!["unary", "pipelined", "redis"].includes(mode) || !address || !(Number(seconds) > 0)) {
  throw new Error("usage: rate unary|pipelined|redis ADDRESS SECONDS");
}
const target = mode === "redis" ? await redis(address) : fourfold(address, mode === "pipelined");
const warmUp = await run(target, WARM_UP_SECONDS);
const { calls, rate } = await run(target, Number(seconds));
assert.equal(await target.length(), warmUp.calls + calls);
await target.deleteAndClose();
console.log(Math.round(rate));
