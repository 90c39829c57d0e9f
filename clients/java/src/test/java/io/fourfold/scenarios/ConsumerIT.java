package io.fourfold.scenarios;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.fourfold.ConsumerBuilder;
import io.fourfold.Delivery;
import io.fourfold.FatalEntryException;
import io.fourfold.FourfoldException;
import io.fourfold.GroupConsumer;
import io.fourfold.Handler;
import io.fourfold.StreamReader;
import io.fourfold.v1.ClaimRequest;
import io.fourfold.v1.Cursor;
import io.fourfold.v1.DeleteGroupRequest;
import io.fourfold.v1.Entry;
import io.fourfold.v1.FetchGroupRequest;
import io.fourfold.v1.GroupPolicy;
import io.fourfold.v1.PendingEntry;
import io.fourfold.v1.StatusRequest;
import io.fourfold.v1.StreamServiceDeleteRequest;
import java.io.IOException;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;

class ConsumerIT extends Scenario {
  private final BlockingQueue<Delivery> started = new ArrayBlockingQueue<>(100);
  private final CountDownLatch release = new CountDownLatch(1);

  @Test
  void handlersRunUpToTheConcurrencyAndShareAcks() throws Exception {
    add(1, 96);
    GroupConsumer consumer = consumer("c1", NO_POLICY).concurrency(32).start(this::holdUp);
    long before;
    try (consumer) {
      for (int n = 0; n < 32; n++) {
        started.take();
      }
      before = writes();
      int beyondTheConcurrency = started.size();
      release.countDown();
      assertEquals(0, beyondTheConcurrency);
      for (int n = 32; n < 96; n++) {
        started.take();
      }
    }
    assertEquals(List.of(), pending());
    long made = writes() - before;
    assertTrue(made < 96, made + " writes for 96 entries");
  }

  @Test
  void failuresBecomeDeadLetters() throws Exception {
    add(1, 3);
    var policy = GroupPolicy.newBuilder().setMaxDeliveries(2).setDeadLetterKey("dead").build();
    Handler failing =
        delivery -> {
          switch (delivery.text("n")) {
            case "1" -> throw new IOException("拒".repeat(1_000));
            case "2" -> throw new FatalEntryException("malformed");
            default -> started.add(delivery);
          }
        };
    GroupConsumer consumer = consumer("c1", policy).start(failing);
    Map<String, List<String>> dead = new HashMap<>();
    try (consumer;
        StreamReader letters = client.read("dead", "0")) {
      for (Entry letter : take(letters, 2)) {
        String deliveries = text(letter, "dead_letter.deliveries");
        dead.put(text(letter, "n"), List.of(deliveries, text(letter, "dead_letter.reason")));
      }
      assertEquals("3-0", started.take().id());
    }
    assertEquals(List.of("2", "java.io.IOException: " + "拒".repeat(334)), dead.get("1"));
    assertEquals(List.of("1", "malformed"), dead.get("2"));
    assertEquals(List.of(), pending());
  }

  @Test
  void aRetryDelayRedeliversWithNoPolicy() throws Exception {
    add(1, 1);
    Handler failingOnce =
        delivery -> {
          if (delivery.entry().getDeliveries() == 1) {
            throw new AssertionError("not yet");
          }
          started.add(delivery);
        };
    var consumer = consumer("c1", NO_POLICY).retryDelay(Duration.ofMillis(10)).start(failingOnce);
    try (consumer) {
      assertEquals(2, started.take().entry().getDeliveries());
    }
    assertEquals(List.of(), pending());
  }

  @Test
  void runningEntriesOutlastTheDeadline() throws Exception {
    add(1, 2);
    var policy = GroupPolicy.newBuilder().setAckDeadline(millis(2_000));
    policy.getBackoffBuilder().setInitial(millis(0));
    GroupConsumer consumer = consumer("c1", policy.build()).concurrency(2).start(this::holdUp);
    try (consumer) {
      started.take();
      started.take();
      var rival =
          FetchGroupRequest.newBuilder()
              .addStreams(Cursor.newBuilder().setKey(KEY))
              .setGroup(GROUP)
              .setConsumer("rival")
              .setBlock(millis(3_000));
      var taken = client.stream().fetchGroup(rival.build()).getBatchesList();
      var deliveries = pending().stream().map(PendingEntry::getDeliveries).toList();
      release.countDown();
      assertEquals(List.of(), taken);
      assertEquals(List.of(1L, 1L), deliveries);
    }
    assertEquals(List.of(), pending());
  }

  @Test
  void aQueuedEntryIsExtendedAgainstClaims() throws Exception {
    add(1, 2);
    ConsumerBuilder builder = consumer("c1", NO_POLICY).claimIdle(Duration.ofSeconds(3));
    assignAllTo("c1");
    GroupConsumer consumer = builder.start(this::holdUp);
    try (consumer) {
      started.take();
      PendingEntry before = pending().get(1);
      PendingEntry after = before;
      while (after.getDeliveryTime().equals(before.getDeliveryTime())) {
        after = pending().get(1);
      }
      release.countDown();
      assertEquals("c1", after.getConsumer());
      assertEquals(before.getDeliveries(), after.getDeliveries());
    }
  }

  @Test
  void aDrainFinishesRunningEntriesAndGivesBackTheRest() throws Exception {
    add(1, 5);
    ConsumerBuilder builder = consumer("c1", NO_POLICY);
    assignAllTo("c1");
    GroupConsumer first = builder.start(this::holdUp);
    assertEquals("1-0", started.take().id());
    first.stop();
    release.countDown();
    first.await();
    assertEquals(List.of(), List.copyOf(started));
    assertEquals(
        List.of("2-0", "3-0", "4-0", "5-0"), pending().stream().map(PendingEntry::getId).toList());

    GroupConsumer second = client.consumer(KEY, GROUP, "c2").start(started::add);
    try (second) {
      for (int n = 2; n <= 5; n++) {
        assertEquals(1, started.take().entry().getDeliveries());
      }
    }
    assertEquals(List.of(), pending());
  }

  @Test
  void anEntryThatIsSentAgainDoesNotRunTwiceAtOnce() throws Exception {
    add(1, 1);
    GroupConsumer consumer = consumer("c1", NO_POLICY).concurrency(3).start(this::holdUp);
    try (consumer) {
      started.take();
      server.kill();
      server.start();
      add(2, 2);
      String next = started.take().id();
      release.countDown();
      assertEquals("2-0", next);
    }
    assertEquals(List.of(), List.copyOf(started));
    assertEquals(List.of(), pending());
  }

  @Test
  void aDeletedEntryIsAcknowledgedUnseen() throws Exception {
    add(1, 2);
    createGroup(NO_POLICY);
    assignAllTo("c1");
    var delete = StreamServiceDeleteRequest.newBuilder().setKey(KEY).addIds("1-0");
    client.stream().delete(delete.build());

    GroupConsumer consumer = client.consumer(KEY, GROUP, "c1").start(started::add);
    try (consumer) {
      assertEquals("2-0", started.take().id());
    }
    assertEquals(List.of(), pending());
  }

  @Test
  void aMissingGroupIsReported() {
    var early = client.consumer(KEY, GROUP, "c1");
    var refusal = assertThrows(FourfoldException.class, () -> early.start(started::add));
    assertEquals("NOGROUP", refusal.reason());

    GroupConsumer consumer = consumer("c1", NO_POLICY).start(started::add);
    client.stream()
        .deleteGroup(DeleteGroupRequest.newBuilder().setKey(KEY).setGroup(GROUP).build());
    assertEquals("NOGROUP", assertThrows(FourfoldException.class, consumer::await).reason());
  }

  private ConsumerBuilder consumer(String name, GroupPolicy policy) {
    createGroup(policy);
    return client.consumer(KEY, GROUP, name);
  }

  /**
   * Makes a consumer hold every entry, with no delivery counted. When it starts, it is sent them
   * all, however few it can run.
   */
  private void assignAllTo(String name) {
    List<String> ids = stored(KEY).stream().map(Entry::getId).toList();
    var claim = ClaimRequest.newBuilder().setKey(KEY).setGroup(GROUP).setConsumer(name);
    claim.addAllIds(ids).setForce(true).setDeliveries(0).setLastId(ids.get(ids.size() - 1));
    client.stream().claim(claim.build());
  }

  private long writes() {
    return client.admin().status(StatusRequest.getDefaultInstance()).getAppliedIndex();
  }

  private void holdUp(Delivery delivery) throws InterruptedException {
    started.add(delivery);
    assertTrue(release.await(60, TimeUnit.SECONDS));
  }
}
