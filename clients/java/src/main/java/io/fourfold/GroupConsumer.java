package io.fourfold;

import static java.util.stream.Collectors.groupingBy;
import static java.util.stream.Collectors.mapping;
import static java.util.stream.Collectors.toList;

import io.fourfold.v1.EntryBatch;
import io.fourfold.v1.ReadGroupRequest;
import io.fourfold.v1.ReadGroupResponse;
import io.fourfold.v1.StreamServiceGrpc;
import io.grpc.StatusRuntimeException;
import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.locks.LockSupport;

/**
 * Runs a handler on a group's entries, each at least once, until it is stopped or meets a failure
 * that retrying cannot mend. Its threads keep the JVM alive until then.
 */
public final class GroupConsumer implements AutoCloseable {
  private static final System.Logger LOG = System.getLogger(GroupConsumer.class.getName());

  /** Bounded, since a successor under the same name may go on receiving entries. */
  private static final int SWEEP_ROUNDS = 8;

  private final Fourfold client;
  private final List<String> keys;
  private final Handler handler;
  private final int concurrency;
  private final Subscription<ReadGroupRequest, ReadGroupResponse> frames;
  private final HeldEntries held;
  private final GroupCalls calls;
  private final DeadlineKeeper deadlines;
  private final ThreadLocal<Boolean> inHandler = ThreadLocal.withInitial(() -> false);
  private final AtomicReference<Throwable> failure = new AtomicReference<>();
  private final CompletableFuture<Void> drained = new CompletableFuture<>();

  GroupConsumer(
      Fourfold client,
      ReadGroupRequest request,
      Duration retryDelay,
      Handler handler,
      int concurrency) {
    this.client = client;
    this.keys = request.getKeysList();
    this.handler = handler;
    this.concurrency = concurrency;
    frames = new Subscription<>(client, StreamServiceGrpc.getReadGroupMethod(), () -> request);
    held = new HeldEntries(2 * request.getMaxInFlight() * keys.size());
    calls = new GroupCalls(client.stream(), request.getGroup(), request.getConsumer(), retryDelay);
    deadlines = new DeadlineKeeper(held, calls, keys.size());
  }

  /**
   * Begins the drain and returns. Reading stops, unstarted entries go back to the group, and
   * running handlers finish and are acknowledged.
   */
  public void stop() {
    held.stop();
    frames.close();
  }

  /**
   * Waits until the consumer has stopped and drained.
   *
   * @throws FourfoldException if a failure stopped it, as when its group was deleted
   */
  public void await() throws InterruptedException {
    if (inHandler.get()) {
      throw new IllegalStateException("a handler cannot wait for its own consumer");
    }
    try {
      drained.get();
    } catch (ExecutionException impossible) {
      throw new AssertionError(impossible);
    }
    throwFailure();
  }

  /**
   * Stops, and waits for the drain unless a handler calls it.
   *
   * @throws FourfoldException if a failure stopped the consumer, or kept it from draining
   */
  @Override
  public void close() {
    stop();
    if (!inHandler.get()) {
      drained.join();
      throwFailure();
    }
  }

  void start() {
    // The first frame has no entries. Waiting for it makes a refusal the caller's exception.
    frames.next();
    spawn("fourfold-consumer", this::run).thenRun(() -> drained.complete(null));
  }

  private void run() {
    CompletableFuture<Void> acks = spawn("fourfold-ack", this::acknowledge);
    List<CompletableFuture<Void>> workers = new ArrayList<>();
    guard(
        () -> {
          for (int i = 0; i < concurrency; i++) {
            workers.add(spawn("fourfold-handler-" + i, this::work));
          }
          read();
        });
    stop();
    // These go first, so that others can work on them while our handlers finish.
    guard(() -> idsByKey(held.takeUnstarted()).forEach(calls::giveBack));
    workers.forEach(CompletableFuture::join);
    deadlines.close();
    held.markHandlersDone();
    acks.join();
    if (failure.get() == null) {
      keys.forEach(this::giveBackUnseen);
    }
  }

  private void read() {
    for (ReadGroupResponse frame = frames.next(); frame != null; frame = frames.next()) {
      for (EntryBatch batch : frame.getBatchesList()) {
        deadlines.observe(batch);
        batch.getEntriesList().forEach(entry -> held.offer(new Delivery(batch.getKey(), entry)));
      }
      held.awaitRoom();
    }
  }

  private void work() {
    inHandler.set(true);
    for (Delivery next = held.takeToRun(); next != null; next = held.takeToRun()) {
      Delivery delivery = next;
      Throwable thrown = delivery.entry().getDeleted() ? null : handle(delivery);
      if (thrown == null) {
        held.succeed(delivery);
      } else {
        LOG.log(Level.WARNING, "Entry {0} of {1} failed: {2}", next.id(), next.key(), thrown);
        LOG.log(Level.DEBUG, "The handler threw", thrown);
        held.fail(delivery);
        persist(() -> calls.nack(delivery, thrown));
      }
    }
  }

  /** Returns what the handler threw, or null. An Error too is only that entry's failure. */
  private Throwable handle(Delivery delivery) {
    try {
      handler.handle(delivery);
      return null;
    } catch (Throwable thrown) {
      return thrown;
    } finally {
      // A flag that the handler left set would cancel the nack, or fail the next entry.
      Thread.interrupted();
    }
  }

  /** What succeeds during one call is the next batch. */
  private void acknowledge() {
    for (var batch = held.awaitSucceeded(); !batch.isEmpty(); batch = held.awaitSucceeded()) {
      idsByKey(batch).forEach((key, ids) -> persist(() -> calls.ack(key, ids)));
      held.acknowledged(batch);
    }
  }

  /** Entries that were on their way when the stream closed are known only to the server. */
  private void giveBackUnseen(String key) {
    for (int round = 0; round < SWEEP_ROUNDS; round++) {
      List<String> ids = calls.pending(key);
      if (ids.isEmpty()) {
        return;
      }
      calls.giveBack(key, ids);
    }
  }

  /** Outlasts an outage of any length, as reading does, unless the consumer is stopping. */
  private void persist(Runnable call) {
    Backoff backoff = new Backoff();
    while (true) {
      try {
        call.run();
        return;
      } catch (StatusRuntimeException thrown) {
        if (held.isStopping()
            || client.isClosed()
            || !FourfoldException.from(thrown).isRetryable()) {
          throw thrown;
        }
        LockSupport.parkNanos(backoff.nextNanos());
      }
    }
  }

  private CompletableFuture<Void> spawn(String name, Runnable task) {
    return CompletableFuture.runAsync(
        () -> guard(task),
        body -> {
          Thread thread = new Thread(body, name);
          thread.setDaemon(false);
          thread.start();
        });
  }

  /** Turns a task's failure into the consumer's. */
  private void guard(Runnable task) {
    try {
      task.run();
    } catch (RuntimeException | Error thrown) {
      if (failure.compareAndSet(null, thrown)) {
        LOG.log(Level.ERROR, "The consumer of {0} is stopping: {1}", keys, thrown);
      }
      stop();
    }
  }

  /** Makes a new exception each time, as try-with-resources cannot suppress one under itself. */
  private void throwFailure() {
    Throwable thrown = failure.get();
    if (thrown instanceof StatusRuntimeException error) {
      throw new FourfoldException(error.getStatus(), error.getTrailers());
    }
    if (thrown != null) {
      throw new IllegalStateException("the consumer failed", thrown);
    }
  }

  private static Map<String, List<String>> idsByKey(List<Delivery> deliveries) {
    return deliveries.stream().collect(groupingBy(Delivery::key, mapping(Delivery::id, toList())));
  }
}
