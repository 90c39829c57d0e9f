package io.fourfold;

import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.MethodDescriptor;
import java.lang.System.Logger.Level;
import java.util.ArrayList;
import java.util.List;

/**
 * Sends calls over one connection, and dials the next address when it fails. gRPC's own pick-first
 * policy would stay with a node that is connected but answers UNAVAILABLE.
 */
final class Nodes extends Channel implements WatchedCall.Owner {
  private static final System.Logger LOG = System.getLogger(Nodes.class.getName());

  private final List<Connection.Dialer> dialers;
  private final boolean pipelining;

  /** One for each address. Those other than the current one have yet to connect. */
  private final List<Connection> connections = new ArrayList<>();

  /** Those that were left, and may still have calls in flight. */
  private final List<Connection> retired = new ArrayList<>();

  private int current;
  private volatile boolean inOutage;
  private volatile boolean closed;

  Nodes(List<Connection.Dialer> dialers, boolean pipelining) {
    this.dialers = List.copyOf(dialers);
    this.pipelining = pipelining;
    for (int node = 0; node < dialers.size(); node++) {
      connections.add(dial(node));
    }
  }

  @Override
  public synchronized <Q, R> WatchedCall<Q, R> newCall(
      MethodDescriptor<Q, R> method, CallOptions options) {
    return new WatchedCall<>(this, current(), method, options);
  }

  @Override
  public synchronized String authority() {
    return connections.get(current).authority();
  }

  synchronized Connection current() {
    return connections.get(current);
  }

  boolean isClosed() {
    return closed;
  }

  void close() {
    List<Connection> all = new ArrayList<>();
    synchronized (this) {
      closed = true;
      all.addAll(connections);
      all.addAll(retired);
    }
    // Outside the lock, since the listeners of the calls that fail may run on this thread.
    all.forEach(Connection::close);
  }

  private Connection dial(int node) {
    return new Connection(
        dialers.get(node), pipelining, frozen -> leave(frozen, "it does not answer"));
  }

  @Override
  public synchronized void leave(Connection connection, String why) {
    // Many calls fail together, and must move only one step between them.
    if (closed || connection != connections.get(current)) {
      return;
    }
    // Never the same connection again, since a balancer may put the next on a better node.
    connections.set(current, dial(current));
    current = (current + 1) % connections.size();
    connection.retire();
    retired.add(connection);
    retired.removeIf(Connection::isClosed);

    Level level = inOutage ? Level.DEBUG : Level.WARNING;
    inOutage = true;
    LOG.log(level, "Lost the connection to " + connection.authority() + ": " + Text.quote(why));
  }

  @Override
  public void answered(Connection connection) {
    if (inOutage) {
      endOutage(connection);
    }
  }

  private synchronized void endOutage(Connection connection) {
    if (inOutage && connection == connections.get(current)) {
      inOutage = false;
      LOG.log(Level.INFO, "Reconnected to " + connection.authority());
    }
  }
}
