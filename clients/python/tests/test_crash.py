"""A server that is killed under a producer, a reader and a consumer."""

import itertools
import queue

from helpers import PATIENCE, in_thread, pending, running, stored

from fourfold import NewGroup

COUNT = 1500


def test_nothing_is_lost_or_stored_twice(api, own_server, key):
    server = own_server()
    handled = queue.SimpleQueue()
    seen = set()

    def wait_until_handled(count):
        while len(seen) < count:
            seen.add(handled.get(timeout=PATIENCE).id)

    def produce():
        # The small buffer spreads the entries over many appends, for the kills to fall among.
        with api.Producer(client, buffer_bytes=40_000) as producer:
            sent = [producer.submit(key, {"n": str(n)}) for n in range(COUNT)]
        return [future.result(0) for future in sent]

    with api.Client(server.address) as client, api.Reader(client, {key: "$"}) as reader:
        read = in_thread(list, itertools.islice(reader, COUNT))
        with running(api.Consumer(client, key, "g", handled.put, concurrency=4, create=NewGroup())):
            produced = in_thread(produce)
            for count in (50, 400):
                wait_until_handled(count)
                server.kill()
                assert not produced.done()
                server.start()
            wait_until_handled(COUNT)
        ids = produced.result(PATIENCE)
        expected = [(entry_id, str(n)) for n, entry_id in enumerate(ids)]
        assert [(entry.id, entry.fields[0].text) for entry in stored(client, key)] == expected
        assert [(entry.id, entry["n"]) for entry in read.result(PATIENCE)] == expected
        assert seen == set(ids)
        assert pending(client, key) == []
