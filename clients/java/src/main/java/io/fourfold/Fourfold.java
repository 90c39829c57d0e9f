package io.fourfold;

import io.fourfold.gen.Services;
import io.fourfold.v1.Cursor;
import io.fourfold.v1.ReadRequest;
import io.fourfold.v1.StreamServiceGrpc;
import io.grpc.Channel;
import io.grpc.ClientInterceptors;
import java.time.Duration;
import java.util.List;
import java.util.Objects;

/**
 * A client for a Fourfold server or cluster, safe to share between threads. Its stubs give writes a
 * request ID, and retry the failures that may pass.
 */
public final class Fourfold extends Services implements AutoCloseable {
  private static final String PRODUCER_NAME = "default";
  private static final int PRODUCER_BUFFER_BYTES = 32 << 20;

  private final Nodes nodes;
  private final Router router;
  private final Channel channel;
  private final Duration retryBudget;
  private final Duration heartbeatTimeout;

  Fourfold(Nodes nodes, Router router, Duration retryBudget, Duration heartbeatTimeout) {
    this.nodes = nodes;
    this.router = router;
    this.retryBudget = retryBudget;
    this.heartbeatTimeout = heartbeatTimeout;
    this.channel =
        ClientInterceptors.intercept(nodes, RetryingCall.interceptor(router, retryBudget));
  }

  /** A plain-text client for these {@code host:port} addresses. The first call connects. */
  public static Fourfold connect(String... addresses) {
    return builder(addresses).connect();
  }

  /** Like {@link #connect}, with TLS, a token or other timeouts. */
  public static ClientBuilder builder(String... addresses) {
    return new ClientBuilder(List.of(addresses));
  }

  /** The channel behind the stubs, for making future or asynchronous ones that behave the same. */
  @Override
  public Channel channel() {
    return channel;
  }

  /** Iterators over the paged calls. */
  public Pages pages() {
    return new Pages(this);
  }

  /** A producer whose senders wait once 32 MiB are unconfirmed. */
  public Producer producer() {
    return producer(PRODUCER_NAME);
  }

  /** A producer whose senders wait once this many bytes are unconfirmed. */
  public Producer producer(int bufferBytes) {
    return producer(PRODUCER_NAME, bufferBytes);
  }

  /** A producer whose deduplication IDs are apart from those of producers with other names. */
  public Producer producer(String name) {
    return producer(name, PRODUCER_BUFFER_BYTES);
  }

  /** A producer with both a name and a size of buffer. */
  public Producer producer(String name, int bufferBytes) {
    return new Producer(StreamServiceGrpc.newStub(channel), name, bufferBytes);
  }

  /** Follows one stream from above an ID: "0" for all of it, or "$" for what is added from now. */
  public StreamReader read(String key, String after) {
    Cursor cursor = Cursor.newBuilder().setKey(key).setAfter(after).build();
    return read(ReadRequest.newBuilder().addStreams(cursor).build());
  }

  /** Follows streams. Returns once the server has said where each cursor starts. */
  public StreamReader read(ReadRequest request) {
    return new StreamReader(this, request);
  }

  /** Sets up a member of a consumer group, under a generated name. */
  public ConsumerBuilder consumer(String key, String group) {
    return consumer(List.of(key), group);
  }

  /** Sets up a member of a group that each of these streams has, under a generated name. */
  public ConsumerBuilder consumer(List<String> keys, String group) {
    return new ConsumerBuilder(this, keys, group, null);
  }

  /** Sets up a member of a consumer group. Each running consumer needs its own name. */
  public ConsumerBuilder consumer(String key, String group, String name) {
    return consumer(List.of(key), group, name);
  }

  /** Sets up a member of a group that each of these streams has. */
  public ConsumerBuilder consumer(List<String> keys, String group, String name) {
    return new ConsumerBuilder(this, keys, group, Objects.requireNonNull(name, "name"));
  }

  /** Fails the calls that are still running, so close producers and consumers first. */
  @Override
  public void close() {
    router.close();
  }

  /** The channel without retries or direct routing. */
  Channel nodes() {
    return nodes;
  }

  Router router() {
    return router;
  }

  boolean isClosed() {
    return nodes.isClosed();
  }

  Duration retryBudget() {
    return retryBudget;
  }

  Duration heartbeatTimeout() {
    return heartbeatTimeout;
  }
}
