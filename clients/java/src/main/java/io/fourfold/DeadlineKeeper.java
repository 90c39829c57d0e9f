package io.fourfold;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.fourfold.v1.EntryBatch;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;

/** Extends each stream's unfinished entries together, before a deadline or a claim takes them. */
final class DeadlineKeeper {
  private static final System.Logger LOG = System.getLogger(DeadlineKeeper.class.getName());
  private static final int MAX_THREADS = 4;

  /** The group's deadline and the consumer's {@code claim_idle}, each zero if there is none. */
  private record Limits(Duration deadline, Duration claimIdle) {
    Duration shortest() {
      if (deadline.isZero() || claimIdle.isZero()) {
        return deadline.plus(claimIdle);
      }
      return deadline.compareTo(claimIdle) < 0 ? deadline : claimIdle;
    }
  }

  private record Schedule(Limits limits, Future<?> task) {}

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
  void observe(EntryBatch batch, Duration claimIdle) {
    String key = batch.getKey();
    var limits = new Limits(Durations.fromProto(batch.getAckDeadline()), claimIdle);
    Schedule old = schedules.get(key);
    if (old != null && old.limits().equals(limits)) {
      return;
    }
    if (old != null) {
      schedules.remove(key).task().cancel(false);
    }
    if (!limits.shortest().isZero()) {
      long period = Math.max(1, NANOSECONDS.convert(limits.shortest()) / 3);
      // Entries held under the old deadline may not have a whole new period left.
      long first = old == null ? period : 0;
      var task = timer.scheduleAtFixedRate(() -> extend(key, limits), first, period, NANOSECONDS);
      schedules.put(key, new Schedule(limits, task));
    }
  }

  void close() {
    timer.shutdownNow();
  }

  private void extend(String key, Limits limits) {
    List<Delivery> entries = held.unfinished(key);
    try {
      List<String> ids = entries.stream().map(Delivery::id).toList();
      held.dropLost(entries, calls.extend(key, ids, limits.deadline(), limits.shortest()));
    } catch (StatusRuntimeException thrown) {
      FourfoldException error = FourfoldException.from(thrown);
      // An outage is logged once, where the connection is lost.
      boolean outage = error.isNodeFailure() || error.code() == Status.Code.DEADLINE_EXCEEDED;
      LOG.log(
          outage ? Level.DEBUG : Level.WARNING,
          "Could not extend entries of " + Text.quote(key) + ": " + Text.quote(error.getMessage()));
    }
  }
}
