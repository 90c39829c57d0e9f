package io.fourfold;

import io.fourfold.v1.NackMode;
import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.concurrent.ThreadLocalRandom;

/** Logs each failed entry, and nacks it in the way that its group's policy calls for. */
final class Failures {
  private static final System.Logger LOG = System.getLogger(Failures.class.getName());
  private static final int MAX_DOUBLINGS = 6;

  /** With no dead letters to go to, a fatal entry would otherwise be claimed again at once. */
  private static final Duration FATAL_DELAY = Duration.ofHours(24);

  private final ConsumerSettings settings;
  private final Policies policies;
  private final GroupCalls calls;

  Failures(ConsumerSettings settings, Policies policies, GroupCalls calls) {
    this.settings = settings;
    this.policies = policies;
    this.calls = calls;
  }

  void threw(Delivery delivery, Throwable thrown) {
    LOG.log(Level.DEBUG, "The handler threw", thrown);
    if (thrown instanceof FatalEntryException) {
      reject(delivery, String.valueOf(thrown.getMessage()));
    } else {
      retry(delivery, thrown.toString());
    }
  }

  void overran(Delivery delivery) {
    retry(delivery, "the handler ran for over " + Text.of(settings.maxHandlingTime()));
  }

  void retry(Delivery delivery, String reason) {
    LOG.log(Level.WARNING, settings.label(delivery) + " failed: " + Text.quote(reason));
    calls.nack(delivery, NackMode.NACK_MODE_FAIL, reason, retryDelay(delivery));
  }

  private void reject(Delivery delivery, String reason) {
    String message = settings.label(delivery) + " failed fatally: " + Text.quote(reason);
    if (policies.hasDeadLetters(delivery.key())) {
      LOG.log(Level.WARNING, message);
      calls.nack(delivery, NackMode.NACK_MODE_FATAL, reason, null);
    } else {
      LOG.log(Level.ERROR, message + ". The group has no dead_letter_key, so it returns in 24 h.");
      calls.nack(delivery, NackMode.NACK_MODE_FAIL, reason, FATAL_DELAY);
    }
  }

  /** Null leaves the wait to the server, which backs off only under a policy. */
  private Duration retryDelay(Delivery delivery) {
    if (settings.retryDelay() != null || policies.hasPolicy(delivery.key())) {
      return settings.retryDelay();
    }
    long earlier = Math.max(0, delivery.entry().getDeliveries() - 1);
    long jitteredSecond = ThreadLocalRandom.current().nextLong(750, 1_251);
    return Duration.ofMillis(jitteredSecond << Math.min(earlier, MAX_DOUBLINGS));
  }
}
