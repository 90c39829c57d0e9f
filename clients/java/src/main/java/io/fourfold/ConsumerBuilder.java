package io.fourfold;

import io.fourfold.v1.CreateGroupRequest;
import io.fourfold.v1.GroupPolicy;
import io.grpc.StatusRuntimeException;
import java.net.InetAddress;
import java.net.UnknownHostException;
import java.security.SecureRandom;
import java.time.Duration;
import java.util.HexFormat;
import java.util.List;
import java.util.Objects;

/** The settings of a {@link GroupConsumer}. */
public final class ConsumerBuilder {
  private static final int DEFAULT_IN_FLIGHT = 100;
  private static final Duration NEW_ACK_DEADLINE = Duration.ofSeconds(30);
  private static final Duration NEW_IDLE_CONSUMER_TIMEOUT = Duration.ofHours(1);

  private final Fourfold client;
  private final List<String> keys;
  private final String group;

  /** Null to generate one. */
  private final String name;

  /** Null unless the group is to be created. */
  private String groupStart;

  private GroupPolicy policy = GroupPolicy.getDefaultInstance();
  private int concurrency = 1;
  private int maxInFlight;
  private Duration retryDelay;
  private Duration claimIdle;
  private Duration maxHandlingTime = Duration.ofMinutes(15);

  ConsumerBuilder(Fourfold client, List<String> keys, String group, String name) {
    this.client = client;
    this.keys = List.copyOf(keys);
    this.group = Objects.requireNonNull(group, "group");
    this.name = name;
  }

  /** How many handlers run at once, each on its own thread: one unless set. */
  public ConsumerBuilder concurrency(int handlers) {
    Arguments.require(handlers > 0, "concurrency must be positive");
    concurrency = handlers;
    return this;
  }

  /**
   * The most entries of each stream held at once: 100 unless set, or twice the concurrency. Within
   * that, the server keeps about a second of work at the consumer.
   */
  public ConsumerBuilder maxInFlight(int entries) {
    Arguments.require(entries > 0, "maxInFlight must be positive");
    maxInFlight = entries;
    return this;
  }

  /** How long a failed entry waits, in place of the back-off that starts at about a second. */
  public ConsumerBuilder retryDelay(Duration delay) {
    Arguments.require(!delay.isNegative(), "retryDelay must not be negative");
    retryDelay = delay;
    return this;
  }

  /**
   * Takes over entries that another consumer has left untouched for this long. Unless set, it is 30
   * s in a group with no {@code ack_deadline}, and off in others.
   */
  public ConsumerBuilder claimIdle(Duration idle) {
    Arguments.requirePositive(idle, "claimIdle");
    claimIdle = idle;
    return this;
  }

  /** How long a handler may run before its entry fails and it is interrupted: 15 min unless set. */
  public ConsumerBuilder maxHandlingTime(Duration time) {
    Arguments.requirePositive(time, "maxHandlingTime");
    maxHandlingTime = time;
    return this;
  }

  /** Like {@link #createGroup(String, GroupPolicy)}, from the first entry and with the defaults. */
  public ConsumerBuilder createGroup() {
    return createGroup(GroupPolicy.getDefaultInstance());
  }

  /** Like {@link #createGroup(String, GroupPolicy)}, from the first entry. */
  public ConsumerBuilder createGroup(GroupPolicy policy) {
    return createGroup("0", policy);
  }

  /**
   * Creates the group and its streams if they are missing. A group that exists keeps its policy,
   * and a warning says where that differs from this one.
   *
   * @param start "0" for every entry, or "$" for those added from now on
   * @param policy if unset here, {@code ack_deadline} is 30 s and {@code idle_consumer_timeout} 1 h
   */
  public ConsumerBuilder createGroup(String start, GroupPolicy policy) {
    this.groupStart = Objects.requireNonNull(start, "start");
    this.policy = Objects.requireNonNull(policy, "policy");
    return this;
  }

  /**
   * Starts consuming, and returns once the server has registered the consumer.
   *
   * @throws FourfoldException if it refuses, as with {@code NOGROUP}, or cannot be reached
   */
  public GroupConsumer start(Handler handler) {
    Objects.requireNonNull(handler, "handler");
    return startTransactional((delivery, unused) -> handler.handle(delivery));
  }

  /**
   * As {@link #start}, with a handler that gets a {@link Transaction}. Its commands and the
   * acknowledgement take effect together, and only if this consumer still holds the entry. An entry
   * with nothing attached is only acknowledged.
   */
  public GroupConsumer startTransactional(TransactionalHandler handler) {
    Objects.requireNonNull(handler, "handler");
    if (groupStart != null) {
      keys.forEach(this::createGroupOn);
    }
    var settings =
        new ConsumerSettings(
            keys,
            group,
            name == null ? generateName() : name,
            name == null,
            policy,
            concurrency,
            maxInFlight == 0 ? Math.max(DEFAULT_IN_FLIGHT, 2L * concurrency) : maxInFlight,
            retryDelay,
            claimIdle,
            maxHandlingTime);
    var consumer = new GroupConsumer(client, settings, handler);
    consumer.start();
    return consumer;
  }

  private void createGroupOn(String key) {
    var request =
        CreateGroupRequest.newBuilder()
            .setKey(key)
            .setGroup(group)
            .setStart(groupStart)
            .setPolicy(policyWithDefaults())
            .setCreateStream(true);
    try {
      client.stream().createGroup(request.build());
    } catch (StatusRuntimeException thrown) {
      FourfoldException error = FourfoldException.from(thrown);
      if (!error.reason().equals("BUSYGROUP")) {
        throw error;
      }
    }
  }

  private GroupPolicy policyWithDefaults() {
    GroupPolicy.Builder filled = policy.toBuilder();
    if (!policy.hasAckDeadline()) {
      filled.setAckDeadline(Durations.toProto(NEW_ACK_DEADLINE));
    }
    if (!policy.hasIdleConsumerTimeout()) {
      filled.setIdleConsumerTimeout(Durations.toProto(NEW_IDLE_CONSUMER_TIMEOUT));
    }
    return filled.build();
  }

  private static String generateName() {
    String random = HexFormat.of().toHexDigits(new SecureRandom().nextLong(), 6);
    return hostName() + "-" + ProcessHandle.current().pid() + "-" + random;
  }

  private static String hostName() {
    try {
      return InetAddress.getLocalHost().getHostName();
    } catch (UnknownHostException unresolved) {
      // Java tells a host's name only if it resolves, which a container's often does not.
      return System.getenv().getOrDefault("HOSTNAME", "localhost");
    }
  }
}
