package io.fourfold;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import io.fourfold.HeldEntries.Ending;
import io.fourfold.v1.EntryBatch;
import io.fourfold.v1.ReadGroupResponse;
import io.grpc.StatusRuntimeException;
import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.locks.LockSupport;

/**
 * Runs a handler on a group's entries, each at least once, until it is stopped or meets a failure
 * that retrying cannot mend. It keeps the JVM alive until then.
 */
public final class GroupConsumer implements AutoCloseable {
  private static final System.Logger LOG = System.getLogger(GroupConsumer.class.getName());
  private static final long CHECK_NANOS = MILLISECONDS.toNanos(100);

  private final ConsumerSettings settings;
  private final TransactionalHandler handler;
  private final Policies policies;
  private final GroupFeed feed;
  private final HeldEntries held;
  private final GroupCalls calls;
  private final Failures failures;
  private final Commits commits;
  private final DeadlineKeeper deadlines;
  private final Watchdog watchdog;
  private final ThreadLocal<Boolean> inHandler = ThreadLocal.withInitial(() -> false);
  private final AtomicReference<Throwable> failure = new AtomicReference<>();
  private final CompletableFuture<Void> drained = new CompletableFuture<>();
  private volatile boolean settled;

  GroupConsumer(Fourfold client, ConsumerSettings settings, TransactionalHandler handler) {
    this.settings = settings;
    this.handler = handler;
    policies = new Policies(client, settings);
    feed = new GroupFeed(client, settings, policies);
    held = new HeldEntries(2 * settings.maxInFlight() * settings.keys().size());
    calls = new GroupCalls(client, settings, () -> held.isStopping() || client.isClosed());
    failures = new Failures(settings, policies, calls);
    commits = new Commits(settings, held, calls, failures);
    deadlines = new DeadlineKeeper(held, calls, settings.keys().size());
    watchdog = new Watchdog(settings, held, feed, calls, failures);
  }

  /** The name that it was given, or else the one generated for it. */
  public String name() {
    return settings.name();
  }

  /**
   * Begins the drain and returns. Reading stops, unstarted entries go back to the group, and
   * running handlers finish and are acknowledged. Those past {@code maxHandlingTime} are left.
   */
  public void stop() {
    held.stop();
    feed.close();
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
    feed.start();
    policies.warnOfDifferences();
    spawn("fourfold-consumer", false, this::run).thenRun(() -> drained.complete(null));
  }

  private void run() {
    spawn("fourfold-ack", true, this::acknowledge);
    var checks =
        CompletableFuture.allOf(
            spawn("fourfold-watch-running", true, () -> repeat(watchdog::checkRunning)),
            spawn("fourfold-watch-queued", true, () -> repeat(watchdog::checkQueued)));
    guard(this::consume);
    stop();
    // These go first, so that others can work on them while our handlers finish.
    guard(() -> calls.giveBack(held.takeUnstarted(Duration.ZERO)));
    held.awaitSettled();
    settled = true;
    deadlines.close();
    checks.join();
    if (failure.get() == null) {
      settings.keys().forEach(this::leave);
    }
  }

  private void consume() {
    for (int i = 0; i < settings.concurrency(); i++) {
      // Daemons, so that a hung handler cannot keep the JVM alive.
      spawn("fourfold-handler-" + i, true, this::work);
    }
    read();
    while (!held.isStopping()) {
      standAside();
      read();
    }
  }

  private void read() {
    for (ReadGroupResponse frame = feed.next(); frame != null; frame = feed.next()) {
      frame.getBatchesList().forEach(this::receive);
      held.awaitRoom();
    }
  }

  private void receive(EntryBatch batch) {
    if (!batch.getTrimmedThrough().isEmpty()) {
      LOG.log(
          Level.WARNING,
          "Retention overtook %s: entries up to %s were trimmed before it read them"
              .formatted(Text.group(batch.getKey(), settings.group()), batch.getTrimmedThrough()));
    }
    deadlines.observe(batch, feed.claimIdle());
    batch.getEntriesList().forEach(entry -> held.offer(new Delivery(batch.getKey(), entry)));
  }

  /** Leaves the group's work to others, for as long as every handler is hung. */
  private void standAside() {
    LOG.log(Level.WARNING, settings.label() + " has stopped reading, as every handler is hung");
    calls.giveBack(held.takeUnstarted(Duration.ZERO));
    held.awaitSettled();
    settings.keys().forEach(calls::giveBackAll);
    if (held.awaitFreeHandler(settings.concurrency())) {
      LOG.log(Level.INFO, settings.label() + " is reading again, as a handler has returned");
      feed.resume();
    }
  }

  private void work() {
    inHandler.set(true);
    for (Delivery next = held.takeToRun(); next != null; next = held.takeToRun()) {
      process(next);
    }
  }

  private void process(Delivery delivery) {
    var transaction = new Transaction();
    Throwable thrown = delivery.entry().getDeleted() ? null : handle(delivery, transaction);
    transaction.close();
    Ending success = transaction.isEmpty() ? Ending.ACK : Ending.COMMIT;
    Ending ending = thrown == null ? success : Ending.NACK;
    boolean inTime = held.finish(delivery, ending);
    // A flag that is left set would cancel the next call, or fail the next entry.
    Thread.interrupted();
    if (inTime && ending == Ending.NACK) {
      guard(() -> failures.threw(delivery, thrown));
      held.nacked(1);
    } else if (inTime && ending == Ending.COMMIT) {
      guard(() -> commits.commit(delivery, transaction));
      held.committed(delivery);
    }
  }

  /** Returns what the handler threw, or null. An Error too is only that entry's failure. */
  private Throwable handle(Delivery delivery, Transaction transaction) {
    try {
      handler.handle(delivery, transaction);
      return null;
    } catch (Throwable thrown) {
      return thrown;
    }
  }

  /** What succeeds during one call is the next batch. */
  private void acknowledge() {
    for (var next = held.awaitSucceeded(); !next.isEmpty(); next = held.awaitSucceeded()) {
      var batch = next;
      guard(() -> calls.ack(batch));
      held.forget(batch);
    }
  }

  /** Goes on through the drain, which would otherwise wait for a hung handler. */
  private void repeat(Runnable check) {
    while (!settled) {
      guard(check);
      LockSupport.parkNanos(CHECK_NANOS);
    }
  }

  private void leave(String key) {
    calls.giveBackAll(key);
    if (!settings.generatedName()) {
      return;
    }
    try {
      calls.deleteConsumer(key);
    } catch (StatusRuntimeException error) {
      LOG.log(
          Level.WARNING, settings.label() + " was not deleted: " + Text.quote(error.getMessage()));
    }
  }

  private CompletableFuture<Void> spawn(String name, boolean daemon, Runnable task) {
    return CompletableFuture.runAsync(
        () -> guard(task),
        body -> {
          Thread thread = new Thread(body, name);
          thread.setDaemon(daemon);
          thread.start();
        });
  }

  /** Turns a task's failure into the consumer's. */
  private void guard(Runnable task) {
    try {
      task.run();
    } catch (RuntimeException | Error thrown) {
      if (failure.compareAndSet(null, thrown)) {
        LOG.log(Level.ERROR, settings.label() + " is stopping: " + Text.quote(thrown));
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
}
