"""Sign-ins, visitors, nearby cars and an order queue. Usage: python tour.py [ADDRESS]"""

import sys
from datetime import timedelta

from fourfold import Client, Consumer, Entry, NewGroup, Producer, v1


def sign_ins(client: Client) -> None:
    days = {"tour:sign:0512": [100, 200], "tour:sign:0513": [100, 300]}
    for key, users in days.items():
        client.bitmap.SetBits(v1.SetBitsRequest(key=key, offsets=users, value=True))
    both = client.bitmap.Combine(v1.CombineRequest(operation=v1.BIT_OPERATION_AND, keys=list(days)))
    print("signed in on both days:", both.count)


def visitors(client: Client) -> None:
    visits = ["ann", "bo", "ann"]
    client.hyperloglog.Add(v1.HyperLogLogServiceAddRequest(key="tour:uv", elements=visits))
    reply = client.hyperloglog.Count(v1.HyperLogLogServiceCountRequest(keys=["tour:uv"]))
    print("visitors:", reply.count)


def nearby_cars(client: Client) -> None:
    car = v1.NewMember(name="33", position=v1.Position(longitude=116.03, latitude=39.03))
    client.geo.Add(v1.GeoServiceAddRequest(key="tour:cars", members=[car]))
    search = v1.SearchRequest(
        key="tour:cars",
        from_position=v1.Position(longitude=116.05, latitude=39.03),
        radius=5,
        unit=v1.DISTANCE_UNIT_KILOMETERS,
    )
    for match in client.geo.Search(search).matches:
        print(f"car {match.name} is {match.distance:.1f} km away")


def orders(client: Client) -> None:
    with Producer(client) as producer:
        for step in ("created", "paid", "shipped"):
            producer.send("tour:orders", {"order": "A", "type": step})

    def handle(entry: Entry) -> None:
        print("order", entry["order"], entry["type"])
        if entry["type"] == "shipped":
            consumer.stop()

    policy = v1.GroupPolicy(max_deliveries=5, dead_letter_key="tour:dead", order_by_field="order")
    policy.ack_deadline.FromTimedelta(timedelta(seconds=30))
    group = NewGroup(policy=policy)
    consumer = Consumer(client, "tour:orders", "billing", handle, concurrency=8, create=group)
    consumer.run()


if __name__ == "__main__":
    with Client(sys.argv[1:] or "127.0.0.1:50051") as client:
        sign_ins(client)
        visitors(client)
        nearby_cars(client)
        orders(client)
