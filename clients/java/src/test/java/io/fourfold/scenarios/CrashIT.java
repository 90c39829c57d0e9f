package io.fourfold.scenarios;

import static org.junit.jupiter.api.Assertions.assertEquals;

import io.fourfold.Handler;
import io.fourfold.Producer;
import io.fourfold.StreamReader;
import io.fourfold.v1.Entry;
import io.fourfold.v1.GroupPolicy;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import org.junit.jupiter.api.Test;

class CrashIT extends Scenario {
  private static final int ENTRIES = 3_000;

  @Test
  void killsLoseNothingAndStoreNothingTwice() throws Exception {
    Set<String> handled = ConcurrentHashMap.newKeySet();
    var progress = new Semaphore(0);
    Handler handler =
        delivery -> {
          if (handled.add(delivery.id())) {
            progress.release();
          }
        };
    var builder = client.consumer(KEY, GROUP, "c1").concurrency(4);
    var consumer = builder.createGroup("0", GroupPolicy.getDefaultInstance()).start(handler);
    List<CompletableFuture<String>> ids = new ArrayList<>();
    List<Entry> read = new ArrayList<>();
    // The producer may run only so far ahead, so that each kill finds it with work to do.
    var allowance = new Semaphore(ENTRIES / 2);

    try (consumer;
        StreamReader reader = client.read(KEY, "$");
        Producer producer = client.producer(4_000)) {
      Future<Void> reading = Background.run(() -> read.addAll(take(reader, ENTRIES)));
      Future<Void> sending =
          Background.run(
              () -> {
                for (int n = 0; n < ENTRIES; n++) {
                  allowance.acquire();
                  ids.add(producer.send(KEY, number(n)));
                }
              });
      for (int kill = 0; kill < 2; kill++) {
        progress.acquire(ENTRIES / 3);
        server.kill();
        allowance.release(ENTRIES / 4);
        server.start();
      }
      progress.acquire(ENTRIES / 3);
      sending.get();
      reading.get();
    }

    List<Entry> stored = stored(KEY);
    List<String> storedIds = stored.stream().map(Entry::getId).toList();
    assertEquals(upTo(ENTRIES), numbers(stored));
    assertEquals(storedIds, ids.stream().map(CompletableFuture::join).toList());
    assertEquals(stored, read);
    assertEquals(Set.copyOf(storedIds), handled);
    assertEquals(List.of(), pending());
  }
}
