package io.fourfold;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.fourfold.v1.AckRequest;
import io.fourfold.v1.ExtendRequest;
import io.fourfold.v1.ListPendingRequest;
import io.fourfold.v1.NackMode;
import io.fourfold.v1.NackRequest;
import io.fourfold.v1.PendingEntry;
import io.fourfold.v1.StreamServiceGrpc.StreamServiceBlockingStub;
import java.nio.ByteBuffer;
import java.nio.CharBuffer;
import java.nio.charset.CodingErrorAction;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;

/** The unary calls with which one consumer settles and keeps its entries. */
final class GroupCalls {
  private static final int IDS_PER_CALL = 1_000;
  private static final int REASON_BYTES = 1_024;

  private final StreamServiceBlockingStub stub;
  private final String group;
  private final String consumer;
  private final Duration retryDelay;

  /** {@code retryDelay} is null to leave the wait after a failure to the group's policy. */
  GroupCalls(StreamServiceBlockingStub stub, String group, String consumer, Duration retryDelay) {
    this.stub = stub;
    this.group = group;
    this.consumer = consumer;
    this.retryDelay = retryDelay;
  }

  void ack(String key, List<String> ids) {
    for (List<String> chunk : chunks(ids)) {
      stub.ack(AckRequest.newBuilder().setKey(key).setGroup(group).addAllIds(chunk).build());
    }
  }

  void nack(Delivery delivery, Throwable failure) {
    NackRequest.Builder request = nackOf(delivery.key(), List.of(delivery.id()));
    if (failure instanceof FatalEntryException) {
      request.setMode(NackMode.NACK_MODE_FATAL).setReason(cut("" + failure.getMessage()));
    } else {
      request.setMode(NackMode.NACK_MODE_FAIL).setReason(cut(failure.toString()));
      if (retryDelay != null) {
        request.setDelay(toProto(retryDelay));
      }
    }
    stub.nack(request.build());
  }

  /** Gives entries to the other consumers, without counting a delivery. */
  void giveBack(String key, List<String> ids) {
    // With no delay at all, a group that has no policy would keep them until a claim.
    var soon = toProto(Duration.ofMillis(1));
    for (List<String> chunk : chunks(ids)) {
      stub.nack(nackOf(key, chunk).setMode(NackMode.NACK_MODE_SILENT).setDelay(soon).build());
    }
  }

  /** One page of the IDs that the server says this consumer holds. */
  List<String> pending(String key) {
    var request = ListPendingRequest.newBuilder().setKey(key).setGroup(group).setConsumer(consumer);
    return stub.listPending(request.build()).getEntriesList().stream()
        .map(PendingEntry::getId)
        .toList();
  }

  /** Renews the entries' deadline, and returns the IDs that this consumer no longer holds. */
  List<String> extend(String key, List<String> ids, Duration deadline) {
    List<String> lost = new ArrayList<>();
    for (List<String> chunk : chunks(ids)) {
      var request =
          ExtendRequest.newBuilder()
              .setKey(key)
              .setGroup(group)
              .setConsumer(consumer)
              .setAckDeadline(toProto(deadline))
              .addAllIds(chunk);
      var timely = stub.withDeadlineAfter(NANOSECONDS.convert(deadline), NANOSECONDS);
      lost.addAll(timely.extend(request.build()).getLostIdsList());
    }
    return lost;
  }

  private NackRequest.Builder nackOf(String key, List<String> ids) {
    return NackRequest.newBuilder()
        .setKey(key)
        .setGroup(group)
        .setConsumer(consumer)
        .addAllIds(ids);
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

  private static com.google.protobuf.Duration toProto(Duration time) {
    return com.google.protobuf.Duration.newBuilder()
        .setSeconds(time.getSeconds())
        .setNanos(time.getNano())
        .build();
  }
}
