package io.fourfold;

import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.List;

/** Keeps a consumer whose handlers are slow or hung from holding entries that others could run. */
final class Watchdog {
  private static final System.Logger LOG = System.getLogger(Watchdog.class.getName());
  private static final Duration MAX_WAIT = Duration.ofSeconds(2);
  private static final long WARNING_GAP_NANOS = Duration.ofSeconds(30).toNanos();
  private static final long NONE = -1;

  /** How long a handler has to heed its interrupt, before it counts as hung. */
  private static final Duration GRACE = Duration.ofMillis(500);

  private final ConsumerSettings settings;
  private final HeldEntries held;
  private final GroupFeed feed;
  private final GroupCalls calls;
  private final Failures failures;
  private long lastWarning = System.nanoTime() - WARNING_GAP_NANOS;

  /** How many handlers had finished at the last give-back that no warning has told of. */
  private long finishesAtGiveBack = NONE;

  Watchdog(
      ConsumerSettings settings,
      HeldEntries held,
      GroupFeed feed,
      GroupCalls calls,
      Failures failures) {
    this.settings = settings;
    this.held = held;
    this.feed = feed;
    this.calls = calls;
    this.failures = failures;
  }

  /** Fails the entries whose handlers have run too long, and pauses the feed if all are hung. */
  void checkRunning() {
    List<Delivery> overdue = held.abandonAfter(settings.maxHandlingTime());
    if (!overdue.isEmpty()) {
      try {
        overdue.forEach(failures::overran);
      } finally {
        held.nacked(overdue.size());
      }
    }
    if (held.abandonedFor(GRACE) == settings.concurrency()) {
      feed.pause();
    }
  }

  /** Gives back the entries that have waited too long to start. */
  void checkQueued() {
    List<Delivery> stale = held.takeUnstarted(MAX_WAIT);
    if (!stale.isEmpty()) {
      finishesAtGiveBack = held.finishes();
      LOG.log(Level.DEBUG, settings.label() + " is giving back unstarted entries: " + stale.size());
      calls.giveBack(stale);
    }
    warnIfStalled();
  }

  /** This can follow the give-back, since entries may have queued before the last handler began. */
  private void warnIfStalled() {
    long now = System.nanoTime();
    boolean stalled = held.noneFinishedFor(MAX_WAIT) && held.finishes() == finishesAtGiveBack;
    if (stalled && now - lastWarning >= WARNING_GAP_NANOS) {
      lastWarning = now;
      finishesAtGiveBack = NONE;
      LOG.log(
          Level.WARNING,
          "%s gave back entries that it could not start, and no handler has finished for %s"
              .formatted(settings.label(), Text.of(MAX_WAIT)));
    }
  }
}
