package io.fourfold;

/** A consumer's work on one entry. It may see an entry again, so make it safe to repeat. */
@FunctionalInterface
public interface Handler {
  /**
   * Returning acknowledges the entry. Throwing nacks it with the exception as the reason, and a
   * {@link FatalEntryException} makes it a dead letter at once. If it runs past the consumer's
   * {@code maxHandlingTime}, its thread is interrupted and its result is ignored.
   */
  void handle(Delivery delivery) throws Exception;
}
