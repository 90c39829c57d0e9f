package io.fourfold.scenarios;

import io.fourfold.Fields;
import io.fourfold.Fourfold;
import io.fourfold.StreamReader;
import io.fourfold.v1.Command;
import io.fourfold.v1.Cursor;
import io.fourfold.v1.ExecuteRequest;
import io.fourfold.v1.ExistsRequest;
import io.fourfold.v1.FetchRequest;
import io.fourfold.v1.MergeRequest;
import io.fourfold.v1.NewEntry;
import io.fourfold.v1.StreamServiceAddRequest;

/** The calls of the driver's role "route". */
final class KeyedCalls {
  private KeyedCalls() {}

  static void call(Fourfold client, String method, String key) {
    var exists = ExistsRequest.newBuilder().addKeys(key).build();
    switch (method) {
      case "Add" -> {
        var entry = NewEntry.newBuilder().addFields(Fields.text("n", "0"));
        client.stream()
            .add(StreamServiceAddRequest.newBuilder().setKey(key).addEntries(entry).build());
      }
      case "Exists" -> client.key().exists(exists);
      case "Merge" ->
          client
              .hyperLogLog()
              .merge(MergeRequest.newBuilder().setDestination(key + ":sum").build());
      case "Fetch" -> {
        var cursor = Cursor.newBuilder().setKey(key).setAfter("0");
        client.stream().fetch(FetchRequest.newBuilder().addStreams(cursor).build());
      }
      case "Execute" -> {
        var command = Command.newBuilder().setKeyExists(exists);
        client.batch().execute(ExecuteRequest.newBuilder().addCommands(command).build());
      }
      case "Read" -> {
        try (StreamReader reader = client.read(key, "0")) {
          reader.stream().findFirst().orElseThrow();
        }
      }
      default -> throw new IllegalArgumentException("unknown method " + method);
    }
  }
}
