package io.fourfold;

import java.time.Duration;
import java.util.concurrent.ThreadLocalRandom;

/** The waits between the attempts of one run of failures. */
final class Backoff {
  private static final long FIRST_NANOS = Duration.ofMillis(25).toNanos();
  private static final long LONGEST_NANOS = Duration.ofSeconds(1).toNanos();

  private long ceiling = FIRST_NANOS;
  private long firstFailure;

  /** The next wait, with jitter so that clients do not all return at once. */
  long nextNanos() {
    if (ceiling == FIRST_NANOS) {
      firstFailure = System.nanoTime();
    }
    long wait = ThreadLocalRandom.current().nextLong(ceiling / 2, ceiling);
    ceiling = Math.min(ceiling * 2, LONGEST_NANOS);
    return wait;
  }

  /** Whether a wait that {@link #nextNanos} gave would end after the budget is spent. */
  boolean exceeds(Duration budget, long waitNanos) {
    return Duration.ofNanos(System.nanoTime() - firstFailure + waitNanos).compareTo(budget) > 0;
  }
}
