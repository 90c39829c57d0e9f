// Passes entries to and from the clients in other languages: relay produce|consume ADDR KEY N.
import { binary, connect, text } from "fourfold";

const [mode, address, key, countText] = process.argv.slice(2);
const count = Number(countText);
if ((mode !== "produce" && mode !== "consume") || !address || !key || !(count > 0)) {
  throw new Error("usage: relay produce|consume ADDR KEY N");
}

const client = connect(address.split(","));
if (mode === "produce") {
  const producer = client.producer();
  const raw = Uint8Array.of(0x00, 0xff, 0x80);
  await Promise.all(
    Array.from({ length: count }, (_, n) => producer.send(key, { n: `${n}`, text: "订单", raw })),
  );
  await producer.close();
} else {
  const stop = new AbortController();
  let seen = 0;
  const options = { keys: [key], group: "relay", createGroup: { start: "0" }, signal: stop.signal };
  await client.consume(options, (entry) => {
    const raw = Buffer.from(binary(entry, "raw") ?? []).toString("hex");
    console.log(text(entry, "n"), text(entry, "text"), raw);
    if (++seen === count) stop.abort();
  });
}
client.close();
