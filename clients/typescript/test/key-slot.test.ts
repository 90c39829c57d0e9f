import assert from "node:assert/strict";
import { test } from "node:test";
import { keySlot } from "fourfold";

test("a key has its slot in Redis Cluster", () => {
  const slots = {
    "123456789": 12739,
    foo: 12182,
    "{foo}bar": 12182,
    "a{foo}{b}": 12182,
    "}{foo}": 12182,
    "foo{}{bar}": 8363,
    "foo{{bar}}": 4015,
    "{foo": 13308,
    "": 0,
    订单: 4529,
    "é{订单}": 4529,
  };
  for (const [key, slot] of Object.entries(slots)) assert.equal(keySlot(key), slot, key);
});
