package io.fourfold;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.Objects;

/**
 * How a {@link Producer} appends one entry. It may be delayed or deduplicated, but not both.
 *
 * @param delay how long the server keeps the entry back, or zero for no delay
 * @param deduplicationId what makes a repeat get the first entry's ID and add nothing, or null
 */
public record SendOptions(Duration delay, String deduplicationId) {
  /** Appends at once, with no deduplication. */
  public static final SendOptions NONE = new SendOptions(Duration.ZERO, null);

  /** Throws {@link IllegalArgumentException} for options that the server would refuse. */
  public SendOptions {
    Arguments.require(!delay.isNegative(), "a delay must not be negative");
    if (deduplicationId != null) {
      Arguments.require(!deduplicationId.isEmpty(), "a deduplication ID must not be empty");
      Arguments.require(delay.isZero(), "a delayed entry cannot have a deduplication ID");
    }
  }

  public static SendOptions delayed(Duration delay) {
    return new SendOptions(delay, null);
  }

  public static SendOptions deduplicated(String id) {
    return new SendOptions(Duration.ZERO, Objects.requireNonNull(id, "id"));
  }

  boolean isDelayed() {
    return !delay.isZero();
  }

  boolean isDeduplicated() {
    return deduplicationId != null;
  }

  /** A call has one delay, and deduplicates all of its entries or none. */
  boolean sharesCallWith(SendOptions other) {
    return delay.equals(other.delay) && isDeduplicated() == other.isDeduplicated();
  }

  /** What these add to the size of an entry. */
  int bytes() {
    return isDeduplicated() ? deduplicationId.getBytes(UTF_8).length : 0;
  }
}
