package io.fourfold;

import static java.util.concurrent.TimeUnit.SECONDS;

import io.fourfold.v1.ListPartitionsResponse;
import io.fourfold.v1.NodePlace;
import io.grpc.CallOptions;
import io.grpc.MethodDescriptor;
import java.lang.System.Logger.Level;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.ThreadLocalRandom;
import java.util.function.Function;

/**
 * Gives a call a direct connection to the leader of its key's partition if it has one, and
 * otherwise the one to the user's addresses. It has no timers: a call starts, in the background,
 * whatever is due.
 */
final class Router {
  private static final System.Logger LOG = System.getLogger(Router.class.getName());

  /** How often the map is fetched and a node is checked, while calls need them. */
  private static final long REFRESH_NANOS = SECONDS.toNanos(10);

  private static final long REFRESH_AFTER_FAILURE_NANOS = SECONDS.toNanos(1);

  /** gRPC redials by itself, so after a long rest an address may lead to another server. */
  private static final long CHECK_LIFETIME_NANOS = SECONDS.toNanos(30);

  private static final long FIRST_PAUSE_NANOS = SECONDS.toNanos(1);
  private static final long LONGEST_PAUSE_NANOS = SECONDS.toNanos(30);
  private static final long NEVER = Long.MAX_VALUE;

  private record Place(long clusterId, long nodeId, String address) {}

  private final Nodes given;
  private final Function<String, Connection.Dialer> dialers;
  private final boolean pipelining;
  private final long origin = System.nanoTime();

  /** By each partition's last slot. */
  private final NavigableMap<Integer, Long> leaderIds = new TreeMap<>();

  private final Map<Long, Node> nodes = new HashMap<>();

  /** Every direct connection, with those that were left and may still have calls in flight. */
  private final Set<Connection> connections = new HashSet<>();

  /** Never, while a refresh is under way. */
  private long refreshAt;

  Router(
      Nodes given,
      Function<String, Connection.Dialer> dialers,
      boolean pipelining,
      boolean directRouting) {
    this.given = given;
    this.dialers = dialers;
    this.pipelining = pipelining;
    this.refreshAt = directRouting ? 0 : NEVER;
  }

  /** With a null request, the call goes to the user's addresses. */
  <Q, R> WatchedCall<Q, R> newCall(MethodDescriptor<Q, R> method, CallOptions options, Q request) {
    synchronized (this) {
      long now = now();
      if (now >= refreshAt) {
        refreshAt = NEVER;
        ForkJoinPool.commonPool().execute(this::refresh);
      }
      Node leader = leaderIds.isEmpty() ? null : leaderOf(Keys.first(request));
      if (leader != null && now >= leader.checkAt) {
        leader.checkAt = NEVER;
        ForkJoinPool.commonPool().execute(leader::check);
      }
      if (leader != null && now < leader.trustedUntil) {
        return new WatchedCall<>(leader, leader.connection, method, options);
      }
    }
    return given.newCall(method, options);
  }

  boolean isClosed() {
    return given.isClosed();
  }

  void close() {
    given.close();
    List<Connection> all;
    synchronized (this) {
      all = new ArrayList<>(connections);
    }
    // Outside the lock, since the listeners of the calls that fail may run on this thread.
    all.forEach(Connection::close);
  }

  private long now() {
    return System.nanoTime() - origin;
  }

  private Node leaderOf(String key) {
    Map.Entry<Integer, Long> owner = key.isEmpty() ? null : leaderIds.ceilingEntry(Keys.slot(key));
    return owner == null ? null : nodes.get(owner.getValue());
  }

  /** It is left to the user's calls to find that an address has failed. */
  private void refresh() {
    given.current().listPartitions().whenComplete(this::refreshed);
  }

  private synchronized void refreshed(ListPartitionsResponse reply, Throwable error) {
    boolean mayPass = error != null && FourfoldException.from(error).isNodeFailure();
    refreshAt = now() + (mayPass ? REFRESH_AFTER_FAILURE_NANOS : REFRESH_NANOS);
    var list = error == null ? reply : ListPartitionsResponse.getDefaultInstance();
    leaderIds.clear();
    list.getPartitionsList().forEach(it -> leaderIds.put(it.getLastSlot(), it.getLeaderId()));

    Map<Place, Node> known = new HashMap<>();
    nodes.values().forEach(node -> known.put(node.place, node));
    nodes.clear();
    for (NodePlace listed : list.getNodesList()) {
      var place = new Place(list.getClusterId(), listed.getNodeId(), listed.getClientAddress());
      if (!place.address().isEmpty()) {
        Node node = known.remove(place);
        nodes.put(place.nodeId(), node == null ? new Node(place) : node);
      }
    }
    known.values().forEach(Node::disconnect);
  }

  /** The router's lock guards it. */
  private final class Node implements WatchedCall.Owner {
    final Place place;

    /** Null until a call wants the node. It takes calls only before {@link #trustedUntil}. */
    Connection connection;

    long trustedUntil;

    /** Never, while a check is under way. */
    long checkAt;

    long pause = FIRST_PAUSE_NANOS;

    Node(Place place) {
      this.place = place;
    }

    /** Asks whether the node's address leads to that node. */
    void check() {
      Connection asked = connect();
      if (asked != null) {
        CompletableFuture<ListPartitionsResponse> answer = asked.listPartitions();
        answer.whenComplete((list, error) -> checked(asked, list, error));
      }
    }

    @Override
    public void leave(Connection failed, String why) {
      synchronized (Router.this) {
        if (failed == connection) {
          backOff(why);
        }
      }
    }

    /** Lets the calls in flight finish. */
    void disconnect() {
      if (connection != null) {
        connection.retire();
      }
      connection = null;
      trustedUntil = 0;
    }

    /** Returns null if the node is no longer wanted, or its address is not valid. */
    private Connection connect() {
      synchronized (Router.this) {
        if (isClosed() || nodes.get(place.nodeId()) != this) {
          return null;
        }
        if (connection == null) {
          try {
            Connection.Dialer dialer = dialers.apply(place.address());
            connection = new Connection(dialer, pipelining, it -> leave(it, "it does not answer"));
            connections.removeIf(Connection::isClosed);
            connections.add(connection);
          } catch (IllegalArgumentException invalid) {
            backOff(invalid.toString());
          }
        }
        return connection;
      }
    }

    private void checked(Connection asked, ListPartitionsResponse list, Throwable error) {
      synchronized (Router.this) {
        if (asked != connection) {
          return;
        }
        if (error != null) {
          backOff(error.toString());
        } else if (list.getNodeId() != place.nodeId() || list.getClusterId() != place.clusterId()) {
          backOff("another server answers there");
        } else {
          // Not at the first check, which a node that refuses every call passes too.
          if (trustedUntil > 0) {
            pause = FIRST_PAUSE_NANOS;
          }
          checkAt = now() + REFRESH_NANOS;
          trustedUntil = now() + CHECK_LIFETIME_NANOS;
        }
      }
    }

    private void backOff(String why) {
      LOG.log(
          Level.DEBUG, "No direct calls to " + place.address() + " for now: " + Text.quote(why));
      disconnect();
      checkAt = now() + ThreadLocalRandom.current().nextLong(pause / 2, pause);
      pause = Math.min(pause * 2, LONGEST_PAUSE_NANOS);
      // Its partitions may be about to get other leaders.
      if (refreshAt != NEVER) {
        refreshAt = Math.min(refreshAt, now() + REFRESH_AFTER_FAILURE_NANOS);
      }
    }
  }
}
