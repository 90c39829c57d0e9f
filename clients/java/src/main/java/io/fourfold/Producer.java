package io.fourfold;

import io.fourfold.v1.Field;
import io.fourfold.v1.NewEntry;
import io.fourfold.v1.StreamServiceAddRequest;
import io.fourfold.v1.StreamServiceAddResponse;
import io.fourfold.v1.StreamServiceGrpc.StreamServiceStub;
import io.grpc.Context;
import io.grpc.Status;
import io.grpc.stub.StreamObserver;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;

/**
 * Appends entries in each key's order, from any number of threads. A key has one call in flight,
 * and what is sent meanwhile is its next batch.
 */
public final class Producer implements AutoCloseable {
  private static final int BATCH_BYTES = 1 << 20;
  private static final int BATCH_ENTRIES = 1_000;

  /** Roughly what an entry's objects take, so that tiny entries cannot outgrow the buffer. */
  private static final int ENTRY_OVERHEAD = 256;

  private final StreamServiceStub stub;
  private final String name;
  private final int bufferBytes;
  private final Semaphore room;
  private final Object lock = new Object();

  /** Has a key exactly while a call for it is in flight. */
  private final Map<String, Lane> lanes = new HashMap<>();

  private final Set<Send> unsettled = new HashSet<>();
  private boolean closed;

  Producer(StreamServiceStub stub, String name, int bufferBytes) {
    Arguments.require(!name.isEmpty(), "a producer's name must not be empty");
    Arguments.require(bufferBytes > 0, "bufferBytes must be positive");
    this.stub = stub;
    this.name = name;
    this.bufferBytes = bufferBytes;
    // Fair, or small entries could keep a large one waiting for ever.
    this.room = new Semaphore(bufferBytes, true);
  }

  /** See {@link #send(String, SendOptions, List)}. */
  public CompletableFuture<String> send(String key, Field... fields) throws InterruptedException {
    return send(key, List.of(fields));
  }

  /** See {@link #send(String, SendOptions, List)}. */
  public CompletableFuture<String> send(String key, List<Field> fields)
      throws InterruptedException {
    return send(key, SendOptions.NONE, fields);
  }

  /** See {@link #send(String, SendOptions, List)}. */
  public CompletableFuture<String> send(String key, SendOptions options, Field... fields)
      throws InterruptedException {
    return send(key, options, List.of(fields));
  }

  /**
   * Queues an entry, first waiting for room in the buffer. The future gives its ID, or if it is
   * delayed its handle, once it is stored, or fails with a {@link FourfoldException}. Cancelling it
   * does not withdraw the entry.
   *
   * @throws IllegalStateException if the producer is closed
   */
  public CompletableFuture<String> send(String key, SendOptions options, List<Field> fields)
      throws InterruptedException {
    Objects.requireNonNull(key, "key");
    NewEntry entry = NewEntry.newBuilder().addAllFields(fields).build();
    long bytes = (long) entry.getSerializedSize() + options.bytes();
    // An entry larger than the buffer takes all of it.
    int cost = (int) Math.min(bytes + ENTRY_OVERHEAD, bufferBytes);
    Send send = new Send(entry, options, bytes, cost);
    room.acquire(cost);
    boolean idle;
    synchronized (lock) {
      if (closed) {
        room.release(cost);
        throw new IllegalStateException("the producer is closed");
      }
      idle = !lanes.containsKey(key);
      lanes.computeIfAbsent(key, absent -> new Lane()).waiting.add(send);
      unsettled.add(send);
    }
    if (idle) {
      addNextBatch(key);
    }
    return send.id;
  }

  /**
   * Waits until every entry sent so far is stored or has failed, which only its future tells. Do
   * not call this from such a future's callback.
   */
  public void flush() {
    List<Send> sends;
    synchronized (lock) {
      sends = List.copyOf(unsettled);
    }
    sends.forEach(send -> send.settled.join());
  }

  /** Refuses further entries, and flushes. */
  @Override
  public void close() {
    synchronized (lock) {
      closed = true;
    }
    flush();
  }

  private void addNextBatch(String key) {
    List<Send> batch;
    synchronized (lock) {
      batch = lanes.get(key).takeBatch();
      if (batch.isEmpty()) {
        lanes.remove(key);
        return;
      }
    }
    StreamServiceAddRequest request = requestFor(key, batch);
    // The batch is shared, so one sender's deadline or cancellation must not reach it.
    Context.ROOT.run(() -> stub.add(request, new Outcome(key, batch)));
  }

  private StreamServiceAddRequest requestFor(String key, List<Send> batch) {
    var request = StreamServiceAddRequest.newBuilder().setKey(key);
    batch.forEach(send -> request.addEntries(send.entry));
    SendOptions shared = batch.get(0).options;
    if (shared.isDelayed()) {
      request.setDelay(Durations.toProto(shared.delay()));
    }
    if (shared.isDeduplicated()) {
      var deduplication = request.getDeduplicationBuilder().setProducer(name);
      batch.forEach(send -> deduplication.addIds(send.options.deduplicationId()));
    }
    return request.build();
  }

  /** An entry on its way. {@code settled} is apart from {@code id}, which callers can complete. */
  private static final class Send {
    final NewEntry entry;
    final SendOptions options;
    final long bytes;
    final int cost;
    final CompletableFuture<String> id = new CompletableFuture<>();
    final CompletableFuture<Void> settled = new CompletableFuture<>();

    Send(NewEntry entry, SendOptions options, long bytes, int cost) {
      this.entry = entry;
      this.options = options;
      this.bytes = bytes;
      this.cost = cost;
    }
  }

  /** What one key has yet to send: the parts of a refused batch, and then newer entries. */
  private static final class Lane {
    final Deque<List<Send>> parts = new ArrayDeque<>();
    final Deque<Send> waiting = new ArrayDeque<>();

    List<Send> takeBatch() {
      if (!parts.isEmpty()) {
        return parts.pop();
      }
      List<Send> batch = new ArrayList<>();
      long bytes = 0;
      while (!waiting.isEmpty() && batch.size() < BATCH_ENTRIES) {
        Send next = waiting.peek();
        bytes += next.bytes;
        boolean joins =
            batch.isEmpty()
                || (bytes <= BATCH_BYTES && next.options.sharesCallWith(batch.get(0).options));
        if (!joins) {
          break;
        }
        batch.add(waiting.pop());
      }
      return batch;
    }
  }

  private final class Outcome implements StreamObserver<StreamServiceAddResponse> {
    private final String key;
    private final List<Send> batch;
    private List<String> ids = List.of();

    Outcome(String key, List<Send> batch) {
      this.key = key;
      this.batch = batch;
    }

    @Override
    public void onNext(StreamServiceAddResponse reply) {
      ids = reply.getHandlesCount() > 0 ? reply.getHandlesList() : reply.getIdsList();
    }

    @Override
    public void onCompleted() {
      if (ids.size() == batch.size()) {
        settle(null);
      } else {
        String message = "got " + ids.size() + " IDs for " + batch.size() + " entries";
        settle(new FourfoldException(Status.INTERNAL.withDescription(message), null));
      }
    }

    @Override
    public void onError(Throwable thrown) {
      FourfoldException error = FourfoldException.from(thrown);
      if (error.code() != Status.Code.INVALID_ARGUMENT || batch.size() == 1) {
        settle(error);
        return;
      }
      // Nothing was added. Halving finds the bad entries, and keeps the others in order.
      int middle = batch.size() / 2;
      synchronized (lock) {
        lanes.get(key).parts.push(batch.subList(middle, batch.size()));
        lanes.get(key).parts.push(batch.subList(0, middle));
      }
      addNextBatch(key);
    }

    private void settle(FourfoldException error) {
      // Both come first, since the futures' callbacks run here and may block or send.
      room.release(batch.stream().mapToInt(send -> send.cost).sum());
      addNextBatch(key);
      for (int i = 0; i < batch.size(); i++) {
        Send send = batch.get(i);
        if (error == null) {
          send.id.complete(ids.get(i));
        } else {
          send.id.completeExceptionally(error);
        }
        send.settled.complete(null);
      }
      synchronized (lock) {
        batch.forEach(unsettled::remove);
      }
    }
  }
}
