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
  private final int bufferBytes;
  private final Semaphore room;
  private final Object lock = new Object();

  /** Has a key exactly while a call for it is in flight. */
  private final Map<String, Lane> lanes = new HashMap<>();

  private final Set<Send> unsettled = new HashSet<>();
  private boolean closed;

  Producer(StreamServiceStub stub, int bufferBytes) {
    Arguments.require(bufferBytes > 0, "bufferBytes must be positive");
    this.stub = stub;
    this.bufferBytes = bufferBytes;
    // Fair, or small entries could keep a large one waiting for ever.
    this.room = new Semaphore(bufferBytes, true);
  }

  /** See {@link #send(String, List)}. */
  public CompletableFuture<String> send(String key, Field... fields) throws InterruptedException {
    return send(key, List.of(fields));
  }

  /**
   * Queues an entry, first waiting for room in the buffer. The future gives its ID once it is
   * stored, or fails with a {@link FourfoldException}. Cancelling it does not withdraw the entry.
   *
   * @throws IllegalStateException if the producer is closed
   */
  public CompletableFuture<String> send(String key, List<Field> fields)
      throws InterruptedException {
    Objects.requireNonNull(key, "key");
    NewEntry entry = NewEntry.newBuilder().addAllFields(fields).build();
    // An entry larger than the buffer takes all of it.
    int cost = (int) Math.min((long) entry.getSerializedSize() + ENTRY_OVERHEAD, bufferBytes);
    Send send = new Send(entry, cost);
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
    var request = StreamServiceAddRequest.newBuilder().setKey(key);
    batch.forEach(send -> request.addEntries(send.entry));
    // The batch is shared, so one sender's deadline or cancellation must not reach it.
    Context.ROOT.run(() -> stub.add(request.build(), new Outcome(key, batch)));
  }

  /** An entry on its way. {@code settled} is apart from {@code id}, which callers can complete. */
  private static final class Send {
    final NewEntry entry;
    final int cost;
    final CompletableFuture<String> id = new CompletableFuture<>();
    final CompletableFuture<Void> settled = new CompletableFuture<>();

    Send(NewEntry entry, int cost) {
      this.entry = entry;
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
        bytes += waiting.peek().entry.getSerializedSize();
        if (bytes > BATCH_BYTES && !batch.isEmpty()) {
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
      ids = reply.getIdsList();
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
