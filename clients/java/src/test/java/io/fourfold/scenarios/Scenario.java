package io.fourfold.scenarios;

import io.fourfold.Fields;
import io.fourfold.Fourfold;
import io.fourfold.StreamReader;
import io.fourfold.v1.CreateGroupRequest;
import io.fourfold.v1.Entry;
import io.fourfold.v1.Field;
import io.fourfold.v1.GroupPolicy;
import io.fourfold.v1.ListPendingRequest;
import io.fourfold.v1.NewEntry;
import io.fourfold.v1.PendingEntry;
import io.fourfold.v1.RangeRequest;
import io.fourfold.v1.StreamServiceAddRequest;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.io.TempDir;

/** Gives each test its own server and client, and shorthands for the stream {@link #KEY}. */
abstract class Scenario {
  static final String KEY = "orders";
  static final String GROUP = "billing";
  static final GroupPolicy NO_POLICY = GroupPolicy.getDefaultInstance();

  Server server;
  Fourfold client;

  @BeforeEach
  void start(@TempDir Path data) throws Exception {
    server = new Server(data);
    client = Fourfold.connect(server.address());
  }

  @AfterEach
  void stop() {
    client.close();
    server.close();
  }

  /** Adds entries with the IDs {@code first-0} to {@code last-0}. */
  void add(int first, int last) {
    var request = StreamServiceAddRequest.newBuilder().setKey(KEY);
    for (int n = first; n <= last; n++) {
      request.addEntries(NewEntry.newBuilder().setId(n + "-0").addFields(number(n)));
    }
    client.stream().add(request.build());
  }

  /** Creates the group with exactly this policy, which a consumer would add defaults to. */
  void createGroup(GroupPolicy policy) {
    var request = CreateGroupRequest.newBuilder().setKey(KEY).setGroup(GROUP).setStart("0");
    client.stream().createGroup(request.setCreateStream(true).setPolicy(policy).build());
  }

  List<Entry> stored(String key) {
    return client.pages().range(RangeRequest.newBuilder().setKey(key).build()).stream().toList();
  }

  List<PendingEntry> pending() {
    var request = ListPendingRequest.newBuilder().setKey(KEY).setGroup(GROUP).build();
    return client.stream().listPending(request).getEntriesList();
  }

  static com.google.protobuf.Duration millis(long millis) {
    return com.google.protobuf.Duration.newBuilder()
        .setSeconds(millis / 1_000)
        .setNanos((int) (millis % 1_000) * 1_000_000)
        .build();
  }

  static Field number(int n) {
    return Fields.text("n", "" + n);
  }

  static String text(Entry entry, String name) {
    return Fields.find(entry, name).orElseThrow().getText();
  }

  static List<Integer> numbers(List<Entry> entries) {
    return entries.stream().map(entry -> Integer.valueOf(text(entry, "n"))).toList();
  }

  static List<Integer> upTo(int end) {
    return IntStream.range(0, end).boxed().toList();
  }

  static List<Entry> take(StreamReader reader, int count) {
    return reader.stream().limit(count).map(event -> ((StreamReader.Item) event).entry()).toList();
  }
}
