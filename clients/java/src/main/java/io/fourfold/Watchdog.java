package io.fourfold;

import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.List;

/** Keeps a consumer whose handlers are slow or hung from holding entries that others could run. */
final class Watchdog {
  private static final System.Logger LOG = System.getLogger(Watchdog.class.getName());
  private static final Duration MAX_WAIT = Duration.ofSeconds(2);
  private static final long WARNING_GAP_NANOS = Duration.ofSeconds(30).toNanos();

  /** How long a handler has to heed its interrupt, before it counts as hung. */
  private static final Duration GRACE = Duration.ofMillis(500);

  private final ConsumerSettings settings;
  private final HeldEntries held;
  private final GroupFeed feed;
  private final GroupCalls calls;
  private final Failures failures;
  private long lastWarning = System.nanoTime() - WARNING_GAP_NANOS;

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
    if (stale.isEmpty()) {
      return;
    }
    String message =
        "%s is giving back entries that waited %s to start (%s in all)"
            .formatted(settings.label(), Text.of(MAX_WAIT), stale.size());
    long now = System.nanoTime();
    if (held.noneFinishedFor(MAX_WAIT) && now - lastWarning >= WARNING_GAP_NANOS) {
      lastWarning = now;
      LOG.log(Level.WARNING, message + ", since no handler has finished in that time");
    } else {
      LOG.log(Level.DEBUG, message);
    }
    calls.giveBack(stale);
  }
}
