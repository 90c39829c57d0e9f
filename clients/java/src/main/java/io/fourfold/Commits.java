package io.fourfold;

import io.fourfold.v1.NackMode;
import io.grpc.Status.Code;
import io.grpc.StatusRuntimeException;
import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.Set;
import java.util.concurrent.locks.LockSupport;

/** Sends each handler's transaction from its thread, and deals with a refusal. */
final class Commits {
  private static final System.Logger LOG = System.getLogger(Commits.class.getName());
  private static final long WARNING_GAP_NANOS = Duration.ofSeconds(30).toNanos();
  private static final Duration POSTPONED_DELAY = Duration.ofSeconds(1);

  /** How long a postponed entry keeps its thread, so that a full output slows the consumer down. */
  private static final Duration POSTPONED_PAUSE = Duration.ofMillis(250);

  /** Any other refusal, such as that of a full output, is not the entry's fault. */
  private static final Set<Code> OWN_FAULTS =
      Set.of(
          Code.ABORTED,
          Code.ALREADY_EXISTS,
          Code.FAILED_PRECONDITION,
          Code.INVALID_ARGUMENT,
          Code.NOT_FOUND);

  private final ConsumerSettings settings;
  private final HeldEntries held;
  private final GroupCalls calls;
  private final Failures failures;
  private long lastWarning = System.nanoTime() - WARNING_GAP_NANOS;

  Commits(ConsumerSettings settings, HeldEntries held, GroupCalls calls, Failures failures) {
    this.settings = settings;
    this.held = held;
    this.calls = calls;
    this.failures = failures;
  }

  /** Throws if the consumer stops during an outage, or if a nack fails. */
  void commit(Delivery delivery, Transaction transaction) {
    try {
      calls.commit(delivery, transaction);
    } catch (StatusRuntimeException thrown) {
      FourfoldException error = FourfoldException.from(thrown);
      if (error.isRetryable()) {
        throw thrown;
      }
      refused(delivery, error);
    }
  }

  private void refused(Delivery delivery, FourfoldException error) {
    String cause =
        error.reason().isEmpty() ? error.getMessage() : error.reason() + ": " + error.description();
    if (error.reason().equals("CONDITION_FAILED")
        && error.description().startsWith("conditions[0]")) {
      LOG.log(
          Level.WARNING,
          settings.label(delivery) + " is no longer held, so its transaction is dropped");
      // An entry that came again meanwhile may have been lost twice.
      Delivery again = held.redelivery(delivery);
      held.requeueIfBack(delivery, again != null && calls.holds(again) ? null : again);
    } else if (OWN_FAULTS.contains(error.code()) && !error.reason().equals("UPGRADE_PENDING")) {
      held.release(delivery);
      failures.retry(delivery, "the transaction failed: " + cause);
    } else {
      LOG.log(
          postponedLevel(),
          settings.label(delivery) + " is postponed, and has not failed: " + Text.quote(cause));
      LockSupport.parkNanos(POSTPONED_PAUSE.toNanos());
      held.release(delivery);
      calls.nack(delivery, NackMode.NACK_MODE_SILENT, "", POSTPONED_DELAY);
    }
  }

  /** A full output refuses every entry, again and again. */
  private synchronized Level postponedLevel() {
    if (System.nanoTime() - lastWarning < WARNING_GAP_NANOS) {
      return Level.DEBUG;
    }
    lastWarning = System.nanoTime();
    return Level.WARNING;
  }
}
