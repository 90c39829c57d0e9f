"""Passes entries to and from the other clients. Usage: relay produce|consume ADDRESS KEY N"""

import sys

from fourfold import Client, Consumer, Entry, NewGroup, Producer


def produce(client: Client, key: str, count: int) -> None:
    with Producer(client) as producer:
        sent = [
            producer.submit(key, {"n": str(n), "text": "订单", "raw": b"\x00\xff\x80"})
            for n in range(count)
        ]
    for future in sent:
        future.result()


def consume(client: Client, key: str, count: int) -> None:
    def handle(entry: Entry) -> None:
        nonlocal count
        n, text, raw = entry["n"], entry["text"], entry["raw"]
        if not (isinstance(n, str) and isinstance(text, str) and isinstance(raw, bytes)):
            sys.exit(f"a field has the wrong form in {entry}")
        sys.stdout.buffer.write(f"{n} {text} {raw.hex()}\n".encode())
        count -= 1
        if count == 0:
            consumer.stop()

    consumer = Consumer(client, key, "relay", handle, create=NewGroup())
    if count > 0:
        consumer.run()


if __name__ == "__main__":
    mode, address, key, count = sys.argv[1:]
    with Client(address.split(",")) as client:
        {"produce": produce, "consume": consume}[mode](client, key, int(count))
