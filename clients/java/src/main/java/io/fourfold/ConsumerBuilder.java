package io.fourfold;

import io.fourfold.v1.CreateGroupRequest;
import io.fourfold.v1.GroupPolicy;
import io.fourfold.v1.ReadGroupRequest;
import io.grpc.StatusRuntimeException;
import java.time.Duration;
import java.util.List;
import java.util.Objects;

/** The settings of a {@link GroupConsumer}. */
public final class ConsumerBuilder {
  private static final int DEFAULT_IN_FLIGHT = 100;

  private final Fourfold client;
  private final ReadGroupRequest.Builder read;
  private CreateGroupRequest creation;
  private int concurrency = 1;
  private Duration retryDelay;

  ConsumerBuilder(Fourfold client, List<String> keys, String group, String name) {
    this.client = client;
    this.read = ReadGroupRequest.newBuilder().addAllKeys(keys).setGroup(group).setConsumer(name);
  }

  /** How many handlers run at once, each on its own thread: one unless set. */
  public ConsumerBuilder concurrency(int handlers) {
    Arguments.require(handlers > 0, "concurrency must be positive");
    concurrency = handlers;
    return this;
  }

  /** The most entries of each stream held at once: 100 unless set, or twice the concurrency. */
  public ConsumerBuilder maxInFlight(int entries) {
    Arguments.require(entries > 0, "maxInFlight must be positive");
    read.setMaxInFlight(entries);
    return this;
  }

  /**
   * How long a failed entry waits, in place of the policy's back-off. In a group with no policy, a
   * failed entry otherwise waits for a claim.
   */
  public ConsumerBuilder retryDelay(Duration delay) {
    Arguments.require(!delay.isNegative(), "retryDelay must not be negative");
    retryDelay = delay;
    return this;
  }

  /**
   * Creates the group and its streams if they are missing. A group that exists keeps its policy.
   *
   * @param start "0" for every entry, or "$" for those added from now on
   */
  public ConsumerBuilder createGroup(String start, GroupPolicy policy) {
    creation =
        CreateGroupRequest.newBuilder()
            .setGroup(read.getGroup())
            .setStart(start)
            .setPolicy(policy)
            .setCreateStream(true)
            .build();
    return this;
  }

  /**
   * Starts consuming, and returns once the server has registered the consumer.
   *
   * @throws FourfoldException if it refuses, as with {@code NOGROUP}, or cannot be reached
   */
  public GroupConsumer start(Handler handler) {
    Objects.requireNonNull(handler, "handler");
    if (creation != null) {
      read.getKeysList().forEach(this::createGroupOn);
    }
    ReadGroupRequest.Builder request = read.clone();
    if (request.getMaxInFlight() == 0) {
      request.setMaxInFlight(Math.max(DEFAULT_IN_FLIGHT, 2L * concurrency));
    }
    var consumer = new GroupConsumer(client, request.build(), retryDelay, handler, concurrency);
    consumer.start();
    return consumer;
  }

  private void createGroupOn(String key) {
    try {
      client.stream().createGroup(creation.toBuilder().setKey(key).build());
    } catch (StatusRuntimeException thrown) {
      FourfoldException error = FourfoldException.from(thrown);
      if (!error.reason().equals("BUSYGROUP")) {
        throw error;
      }
    }
  }
}
