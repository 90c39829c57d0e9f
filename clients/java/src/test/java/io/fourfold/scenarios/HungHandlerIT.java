package io.fourfold.scenarios;

import static org.junit.jupiter.api.Assertions.assertEquals;

import io.fourfold.Delivery;
import io.fourfold.GroupConsumer;
import io.fourfold.Handler;
import io.fourfold.v1.PendingEntry;
import io.fourfold.v1.PendingStage;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Semaphore;
import org.junit.jupiter.api.Test;

/** The first entry's handler runs past the cap, and the second's returns at once. */
class HungHandlerIT extends Scenario {
  private final CompletableFuture<Delivery> second = new CompletableFuture<>();

  @Test
  void anOverdueHandlerIsInterruptedAndItsResultIgnored() throws Exception {
    add(1, 2);
    Handler returnsOnInterrupt =
        delivery -> {
          try {
            new CountDownLatch(1).await();
          } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
          }
        };
    GroupConsumer consumer = start(returnsOnInterrupt);
    try (consumer) {
      assertEquals("2-0", second.get().id());
    }
    assertOnlyTheFirstFailed();
  }

  @Test
  void aConsumerStandsAsideUntilItsHandlerReturns() throws Exception {
    add(1, 1);
    var release = new Semaphore(0);
    try (Logs logs = new Logs()) {
      GroupConsumer consumer = start(delivery -> release.acquireUninterruptibly());
      try (consumer) {
        logs.await("stopped reading");
        add(2, 2);
        release.release();
        logs.await("reading again");
        assertEquals("2-0", second.get().id());
      }
    }
    assertOnlyTheFirstFailed();
  }

  private GroupConsumer start(Handler first) {
    return client
        .consumer(KEY, GROUP)
        .createGroup()
        .maxHandlingTime(Duration.ofSeconds(1))
        .retryDelay(Duration.ofHours(1))
        .start(
            delivery -> {
              if (delivery.id().equals("1-0")) {
                first.handle(delivery);
              } else {
                second.complete(delivery);
              }
            });
  }

  private void assertOnlyTheFirstFailed() {
    List<PendingEntry> pending = pending();
    assertEquals(List.of("1-0"), pending.stream().map(PendingEntry::getId).toList());
    assertEquals(PendingStage.PENDING_STAGE_RESTING, pending.get(0).getStage());
    assertEquals("the handler ran for over 1 s", pending.get(0).getReason());
  }
}
