package io.fourfold.scenarios;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.fourfold.Fields;
import io.fourfold.Fourfold;
import io.fourfold.FourfoldException;
import io.fourfold.Producer;
import io.fourfold.SendOptions;
import io.fourfold.StreamReader;
import io.fourfold.v1.Entry;
import io.fourfold.v1.Field;
import io.fourfold.v1.StatusRequest;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.junit.jupiter.api.Test;

class ProducerIT extends Scenario {
  @Test
  void batchesKeepEachKeysOrderAndCloseFlushes() throws Exception {
    List<CompletableFuture<String>> ids = new ArrayList<>();
    Producer producer = client.producer();
    server.kill();
    for (int n = 0; n < 2_500; n++) {
      ids.add(producer.send(KEY, number(n)));
      producer.send("other", number(n));
    }
    server.start();
    producer.close();

    var storedIds = stored(KEY).stream().map(Entry::getId).toList();
    assertEquals(storedIds, ids.stream().map(id -> id.getNow("unsettled")).toList());
    assertEquals(upTo(2_500), numbers(stored(KEY)));
    assertEquals(upTo(2_500), numbers(stored("other")));
    long writes = client.admin().status(StatusRequest.getDefaultInstance()).getAppliedIndex();
    assertTrue(writes < 50, writes + " writes");
    assertThrows(IllegalStateException.class, () -> producer.send(KEY, number(0)));
  }

  @Test
  void badEntriesFailAlone() throws Exception {
    List<CompletableFuture<String>> bad = new ArrayList<>();
    server.kill();
    try (Producer producer = client.producer()) {
      for (int n = 0; n < 30; n++) {
        producer.send(KEY, number(n));
        switch (n) {
          case 7 -> bad.add(producer.send(KEY));
          case 12 -> bad.add(producer.send(KEY, Field.newBuilder().setName("no value").build()));
          case 20 -> bad.add(producer.send(KEY, Fields.binary("big", new byte[2 << 20])));
          default -> {}
        }
      }
      server.start();
    }
    assertEquals(upTo(30), numbers(stored(KEY)));
    assertEquals(
        List.of("INVALID_ARGUMENT", "INVALID_ARGUMENT", "TOO_LARGE"),
        bad.stream().map(ProducerIT::reasonOf).toList());
  }

  @Test
  void anEntryLargerThanAnyRequestFailsAlone() throws Exception {
    try (Producer producer = client.producer()) {
      var huge = producer.send(KEY, Fields.binary("huge", new byte[33 << 20]));
      producer.send(KEY, number(0));
      assertEquals("TOO_LARGE", reasonOf(huge));
    }
    assertEquals(upTo(1), numbers(stored(KEY)));
  }

  @Test
  void aFullBufferMakesSendersWait() throws Exception {
    Field large = Fields.binary("pad", new byte[600]);
    server.kill();
    try (Producer producer = client.producer(1_000)) {
      producer.send(KEY, number(0), large);
      Future<Void> second = Background.run(() -> producer.send(KEY, number(1), large));
      assertThrows(TimeoutException.class, () -> second.get(200, TimeUnit.MILLISECONDS));
      server.start();
      second.get();
    }
    assertEquals(upTo(2), numbers(stored(KEY)));
  }

  @Test
  void aLostReplyStoresNothingTwice() throws Exception {
    try (Link link = new Link(server);
        Fourfold linked = Fourfold.connect(link.address());
        Producer producer = linked.producer();
        StreamReader reader = client.read(KEY, "0")) {
      producer.send(KEY, number(0)).get();
      link.mute();
      CompletableFuture<String> id = producer.send(KEY, number(1));
      String storedId = take(reader, 2).get(1).getId();
      link.cut();
      assertEquals(storedId, id.get());
    }
    assertEquals(upTo(2), numbers(stored(KEY)));
  }

  @Test
  void producersDeduplicateUnderTheirNames() throws Exception {
    var once = SendOptions.deduplicated("a");
    try (Producer first = client.producer();
        Producer restarted = client.producer("default");
        Producer other = client.producer("other")) {
      String id = first.send(KEY, once, number(0)).get();
      assertEquals(id, restarted.send(KEY, once, number(9)).get());
      other.send(KEY, once, number(1));
    }
    assertEquals(upTo(2), numbers(stored(KEY)));
  }

  @Test
  void impossibleOptionsAreRefusedAtOnce() {
    Duration second = Duration.ofSeconds(1);
    assertThrows(IllegalArgumentException.class, () -> SendOptions.delayed(second.negated()));
    assertThrows(IllegalArgumentException.class, () -> SendOptions.deduplicated(""));
    assertThrows(IllegalArgumentException.class, () -> new SendOptions(second, "a"));
  }

  private static String reasonOf(CompletableFuture<String> id) {
    return FourfoldException.from(assertThrows(ExecutionException.class, id::get)).reason();
  }
}
