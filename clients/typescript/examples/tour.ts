// Sign-ins, visitors, nearby cars and an order queue. The argument is the server's address.
import { BitOperation, connect, DistanceUnit, FatalError, text } from "fourfold";

const client = connect(process.argv[2] ?? "127.0.0.1:50051");

await client.bitmap.setBits({ key: "tour:sign:0512", offsets: [100n, 200n], value: true });
await client.bitmap.setBit({ key: "tour:sign:0513", offset: 100n, value: true });
const both = await client.bitmap.combine({
  operation: BitOperation.AND,
  keys: ["tour:sign:0512", "tour:sign:0513"],
});
console.log(`signed in on both days: ${both.count}`);

await client.hyperloglog.add({ key: "tour:uv", elements: ["ann", "bo", "ann"] });
const visitors = await client.hyperloglog.count({ keys: ["tour:uv"] });
console.log(`visitors: ${visitors.count}`);

await client.geo.add({
  key: "tour:cars",
  members: [{ name: "33", position: { longitude: 116.03, latitude: 39.03 } }],
});
const nearby = await client.geo.search({
  key: "tour:cars",
  fromPosition: { longitude: 116.05, latitude: 39.03 },
  radius: 5,
  unit: DistanceUnit.KILOMETERS,
});
for (const car of nearby.matches) console.log(`car ${car.name}: ${car.distance?.toFixed(1)} km`);

const producer = client.producer();
await Promise.all(
  ["created", "paid", "shipped"].map((type) => producer.send("tour:orders", { order: "A", type })),
);
await producer.close();

const stop = new AbortController();
const policy = {
  maxDeliveries: 5n,
  deadLetterKey: "tour:orders:dead",
  orderByField: "order",
};
await client.consume(
  {
    keys: ["tour:orders"],
    group: "billing",
    concurrency: 8,
    createGroup: { policy },
    signal: stop.signal,
  },
  (entry) => {
    const type = text(entry, "type");
    if (type === undefined) throw new FatalError("the entry has no type");
    console.log(`order ${text(entry, "order")}: ${type}`);
    if (type === "shipped") stop.abort();
  },
);
client.close();
