package io.fourfold;

import io.fourfold.v1.GroupPolicy;
import java.time.Duration;
import java.util.List;

/**
 * What a {@link ConsumerBuilder} settled for one consumer.
 *
 * @param policy the fields that the code asked for, without the defaults of a new group
 * @param retryDelay null unless set
 * @param claimIdle null unless set
 */
record ConsumerSettings(
    List<String> keys,
    String group,
    String name,
    boolean generatedName,
    GroupPolicy policy,
    int concurrency,
    long maxInFlight,
    Duration retryDelay,
    Duration claimIdle,
    Duration maxHandlingTime) {

  /** Names the consumer in the log. */
  String label() {
    List<String> quotedKeys = keys.stream().map(Text::quote).toList();
    return "Consumer %s in group %s of %s"
        .formatted(Text.quote(name), Text.quote(group), String.join(", ", quotedKeys));
  }

  /** Names an entry in the log. */
  String label(Delivery delivery) {
    return "Entry " + delivery.id() + " in " + Text.group(delivery.key(), group);
  }
}
