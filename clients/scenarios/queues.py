"""A stream and its group, as a scenario prepares and inspects them."""

from waiting import until


def names(count, prefix=""):
    return [f"{prefix}{number}" for number in range(count)]


class Queue:
    def __init__(self, server, key, group="packers"):
        self.server = server
        self.key = key
        self.group = group
        self.dead_key = f"{key}:dead"
        self.output_key = f"{key}:output"

    def at(self, server):
        return Queue(server, self.key, self.group)

    def call(self, method, **fields):
        return self.server.call(f"Stream/{method}", key=self.key, **fields)

    def call_group(self, method, **fields):
        return self.call(method, group=self.group, **fields)

    def add(self, *names, **orders):
        """Adds an entry for each name. Other fields tell the handler what to do. Gives the IDs."""
        shared = [{"name": name, "text": str(value)} for name, value in orders.items()]
        entries = [{"fields": [{"name": "n", "text": name}, *shared]} for name in names]
        return self.call("Add", entries=entries)["ids"]

    def create_group(self, **policy):
        self.call_group("CreateGroup", start="0", create_stream=True, policy=policy or None)

    def take(self, consumer):
        """Has a consumer that will never answer take every new entry."""
        streams = [{"key": self.key}]
        self.server.call("Stream/FetchGroup", streams=streams, group=self.group, consumer=consumer)

    def info(self):
        return self.call("ListGroups")["groups"][0]

    def pending(self):
        return self.call_group("ListPending")["entries"]

    def consumers(self):
        return [it["name"] for it in self.call_group("ListConsumers")["consumers"]]

    def entries(self):
        """Each entry's fields, by its ID."""
        page = self.call("Range")
        entries = page["entries"]
        while page["next_id"]:
            page = self.call("Range", start=page["next_id"])
            entries += page["entries"]
        return {
            it["id"]: {field["name"]: field["text"] for field in it["fields"]} for it in entries
        }

    def dead_letters(self):
        return list(Queue(self.server, self.dead_key).entries().values())

    def output(self):
        return Queue(self.server, self.output_key)

    def outputs(self):
        """The names that handlers have appended to `output_key`, in order."""
        return [fields["n"] for fields in self.output().entries().values()]

    def is_drained(self):
        info = self.info()
        return info["pending"] == "0" and info.get("lag") == "0"

    def wait_drained(self):
        until("every entry to be settled", self.is_drained)

    def wait_for_consumers(self, count):
        until(f"{count} consumers", lambda: len(self.consumers()) == count)
