package io.fourfold;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.NANOSECONDS;
import static java.util.stream.Collectors.groupingBy;
import static java.util.stream.Collectors.mapping;
import static java.util.stream.Collectors.toList;

import io.fourfold.v1.AckRequest;
import io.fourfold.v1.BatchServiceGrpc.BatchServiceBlockingStub;
import io.fourfold.v1.Command;
import io.fourfold.v1.Condition;
import io.fourfold.v1.DeleteConsumerRequest;
import io.fourfold.v1.ExtendRequest;
import io.fourfold.v1.HeldCondition;
import io.fourfold.v1.ListPendingRequest;
import io.fourfold.v1.NackMode;
import io.fourfold.v1.NackRequest;
import io.fourfold.v1.PendingEntry;
import io.fourfold.v1.StreamServiceGrpc.StreamServiceBlockingStub;
import io.fourfold.v1.TransactRequest;
import io.grpc.StatusRuntimeException;
import java.nio.ByteBuffer;
import java.nio.CharBuffer;
import java.nio.charset.CodingErrorAction;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;

/** The unary calls with which one consumer settles and keeps its entries. */
final class GroupCalls {
  private static final int IDS_PER_CALL = 1_000;
  private static final int REASON_BYTES = 1_024;

  /** Bounded, since a successor under the same name may go on receiving entries. */
  private static final int SWEEP_ROUNDS = 8;

  private final StreamServiceBlockingStub stub;
  private final BatchServiceBlockingStub batch;
  private final String group;
  private final String consumer;
  private final BooleanSupplier stopping;

  GroupCalls(Fourfold client, ConsumerSettings settings, BooleanSupplier stopping) {
    this.stub = client.stream();
    this.batch = client.batch();
    this.group = settings.group();
    this.consumer = settings.name();
    this.stopping = stopping;
  }

  void ack(List<Delivery> deliveries) {
    idsByKey(deliveries).forEach(this::ack);
  }

  /** Sends a transaction with its entry's acknowledgement, provided that this consumer holds it. */
  void commit(Delivery delivery, Transaction transaction) {
    String key = delivery.key();
    var held =
        HeldCondition.newBuilder()
            .setKey(key)
            .setGroup(group)
            .setConsumer(consumer)
            .addIds(delivery.id());
    var ack = AckRequest.newBuilder().setKey(key).setGroup(group).addIds(delivery.id());
    var request =
        TransactRequest.newBuilder()
            .addConditions(Condition.newBuilder().setHeld(held))
            .addAllConditions(transaction.conditions())
            .addAllCommands(transaction.commands())
            .addCommands(Command.newBuilder().setStreamAck(ack))
            // Set here, since it must outlast one retry budget.
            .setRequestId(UUID.randomUUID().toString())
            .build();
    persist(() -> batch.transact(request));
  }

  /** {@code delay} is null to leave the wait to the group's policy. */
  void nack(Delivery delivery, NackMode mode, String reason, Duration delay) {
    var request = nackOf(delivery.key(), List.of(delivery.id()), mode).setReason(cut(reason));
    if (delay != null) {
      request.setDelay(Durations.toProto(delay));
    }
    persist(() -> stub.nack(request.build()));
  }

  /** Gives entries to the other consumers, without counting a delivery. */
  void giveBack(List<Delivery> deliveries) {
    idsByKey(deliveries).forEach(this::giveBack);
  }

  /**
   * Gives back all that the server says this consumer holds, which includes entries that were on
   * their way when its stream closed.
   */
  void giveBackAll(String key) {
    var request = ListPendingRequest.newBuilder().setKey(key).setGroup(group).setConsumer(consumer);
    for (int round = 0; round < SWEEP_ROUNDS; round++) {
      List<PendingEntry> held = persist(() -> stub.listPending(request.build())).getEntriesList();
      if (held.isEmpty()) {
        return;
      }
      giveBack(key, held.stream().map(PendingEntry::getId).toList());
    }
  }

  /** Deletes this consumer if it holds nothing, since a group with no policy would drop that. */
  void deleteConsumer(String key) {
    stub.deleteConsumer(
        DeleteConsumerRequest.newBuilder()
            .setKey(key)
            .setGroup(group)
            .setConsumer(consumer)
            .setOnlyIfEmpty(true)
            .build());
  }

  /**
   * Renews the entries' idle time, and their deadline unless it is zero. Returns the IDs that this
   * consumer no longer holds.
   */
  List<String> extend(String key, List<String> ids, Duration deadline, Duration timeout) {
    List<String> lost = new ArrayList<>();
    for (List<String> chunk : chunks(ids)) {
      var request =
          ExtendRequest.newBuilder()
              .setKey(key)
              .setGroup(group)
              .setConsumer(consumer)
              .addAllIds(chunk);
      if (!deadline.isZero()) {
        request.setAckDeadline(Durations.toProto(deadline));
      }
      var timely = stub.withDeadlineAfter(NANOSECONDS.convert(timeout), NANOSECONDS);
      lost.addAll(timely.extend(request.build()).getLostIdsList());
    }
    return lost;
  }

  /** Asks by extending the entry. */
  boolean holds(Delivery delivery) {
    var request =
        ExtendRequest.newBuilder()
            .setKey(delivery.key())
            .setGroup(group)
            .setConsumer(consumer)
            .addIds(delivery.id());
    return persist(() -> stub.extend(request.build())).getLostIdsCount() == 0;
  }

  private void ack(String key, List<String> ids) {
    for (List<String> chunk : chunks(ids)) {
      var request = AckRequest.newBuilder().setKey(key).setGroup(group).addAllIds(chunk);
      persist(() -> stub.ack(request.build()));
    }
  }

  private void giveBack(String key, List<String> ids) {
    // With the delay unset, a group that has no policy would keep them until a claim.
    var now = Durations.toProto(Duration.ZERO);
    for (List<String> chunk : chunks(ids)) {
      var request = nackOf(key, chunk, NackMode.NACK_MODE_SILENT).setDelay(now);
      persist(() -> stub.nack(request.build()));
    }
  }

  private NackRequest.Builder nackOf(String key, List<String> ids, NackMode mode) {
    return NackRequest.newBuilder()
        .setKey(key)
        .setGroup(group)
        .setConsumer(consumer)
        .setMode(mode)
        .addAllIds(ids);
  }

  /** Outlasts an outage of any length, as reading does, unless the consumer is stopping. */
  private <R> R persist(Supplier<R> call) {
    Backoff backoff = new Backoff();
    while (true) {
      try {
        return call.get();
      } catch (StatusRuntimeException thrown) {
        if (stopping.getAsBoolean() || !FourfoldException.from(thrown).isRetryable()) {
          throw thrown;
        }
        LockSupport.parkNanos(backoff.nextNanos());
      }
    }
  }

  private static Map<String, List<String>> idsByKey(List<Delivery> deliveries) {
    return deliveries.stream().collect(groupingBy(Delivery::key, mapping(Delivery::id, toList())));
  }

  private static List<List<String>> chunks(List<String> ids) {
    List<List<String>> chunks = new ArrayList<>();
    for (int start = 0; start < ids.size(); start += IDS_PER_CALL) {
      chunks.add(ids.subList(start, Math.min(start + IDS_PER_CALL, ids.size())));
    }
    return chunks;
  }

  /** An encoder stops at the last whole character that fits. */
  private static String cut(String reason) {
    ByteBuffer bytes = ByteBuffer.allocate(REASON_BYTES);
    UTF_8
        .newEncoder()
        .onMalformedInput(CodingErrorAction.REPLACE)
        .encode(CharBuffer.wrap(reason), bytes, true);
    return new String(bytes.array(), 0, bytes.position(), UTF_8);
  }
}
