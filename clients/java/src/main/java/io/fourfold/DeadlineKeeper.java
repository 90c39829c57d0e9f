package io.fourfold;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.fourfold.v1.EntryBatch;
import io.grpc.StatusRuntimeException;
import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;

/** Extends each stream's unfinished entries together, every third of its group's deadline. */
final class DeadlineKeeper {
  private static final System.Logger LOG = System.getLogger(DeadlineKeeper.class.getName());
  private static final int MAX_THREADS = 4;

  private record Schedule(Duration deadline, Future<?> task) {}

  private final HeldEntries held;
  private final GroupCalls calls;
  private final ScheduledThreadPoolExecutor timer;
  private final Map<String, Schedule> schedules = new HashMap<>();

  DeadlineKeeper(HeldEntries held, GroupCalls calls, int streams) {
    this.held = held;
    this.calls = calls;
    this.timer =
        new ScheduledThreadPoolExecutor(
            Math.min(streams, MAX_THREADS), task -> new Thread(task, "fourfold-extend"));
    timer.setRemoveOnCancelPolicy(true);
  }

  /** Follows the deadline that a batch states, since the group's policy can change. */
  void observe(EntryBatch batch) {
    String key = batch.getKey();
    Duration deadline =
        Duration.ofSeconds(batch.getAckDeadline().getSeconds(), batch.getAckDeadline().getNanos());
    Schedule old = schedules.get(key);
    if (old != null && old.deadline().equals(deadline)) {
      return;
    }
    if (old != null) {
      schedules.remove(key).task().cancel(false);
    }
    if (!deadline.isZero()) {
      long period = Math.max(1, NANOSECONDS.convert(deadline) / 3);
      // Entries held under the old deadline may not have a whole new period left.
      long first = old == null ? period : 0;
      var task = timer.scheduleAtFixedRate(() -> extend(key, deadline), first, period, NANOSECONDS);
      schedules.put(key, new Schedule(deadline, task));
    }
  }

  void close() {
    timer.shutdownNow();
  }

  private void extend(String key, Duration deadline) {
    List<Delivery> entries = held.unfinished(key);
    try {
      List<String> ids = entries.stream().map(Delivery::id).toList();
      held.dropLost(entries, calls.extend(key, ids, deadline));
    } catch (StatusRuntimeException error) {
      if (!timer.isShutdown()) {
        LOG.log(Level.WARNING, "Could not extend entries of {0}: {1}", key, error.getMessage());
      }
    }
  }
}
