package io.fourfold;

import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ClientCall;
import io.grpc.ForwardingClientCall.SimpleForwardingClientCall;
import io.grpc.ForwardingClientCallListener.SimpleForwardingClientCallListener;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import java.lang.System.Logger.Level;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeoutException;

/**
 * Sends calls over one connection, and dials the next address when it fails. gRPC's own pick-first
 * policy would stay with a node that is connected but answers UNAVAILABLE.
 */
final class Nodes extends Channel {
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
  public synchronized <Q, R> ClientCall<Q, R> newCall(
      MethodDescriptor<Q, R> method, CallOptions options) {
    Connection connection = connections.get(current);
    return new WatchedCall<>(connection, connection.newCall(method, options));
  }

  @Override
  public synchronized String authority() {
    return connections.get(current).authority();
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

  private synchronized void leave(Connection connection, String why) {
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

  private void answered(Connection connection) {
    connection.heard();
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

  private void ended(Connection connection, Status status, Metadata trailers) {
    // CANCELLED is nearly always the caller's doing, which says nothing of the node.
    if (status.isOk() || status.getCode() == Status.Code.CANCELLED) {
      return;
    }
    var error = new FourfoldException(status, trailers);
    if (error.isNodeFailure()) {
      leave(connection, error.getMessage());
    } else if (!error.reason().isEmpty()) {
      answered(connection);
    }
  }

  private final class WatchedCall<Q, R> extends SimpleForwardingClientCall<Q, R> {
    private final Connection connection;

    WatchedCall(Connection connection, ClientCall<Q, R> call) {
      super(call);
      this.connection = connection;
    }

    @Override
    public void start(Listener<R> listener, Metadata headers) {
      super.start(
          new SimpleForwardingClientCallListener<>(listener) {
            @Override
            public void onMessage(R message) {
              answered(connection);
              super.onMessage(message);
            }

            @Override
            public void onClose(Status status, Metadata trailers) {
              ended(connection, status, trailers);
              connection.callEnded();
              super.onClose(status, trailers);
            }
          },
          headers);
    }

    /** A timeout as the cause means that the node went silent, so its connection is not reused. */
    @Override
    public void cancel(String message, Throwable cause) {
      super.cancel(message, cause);
      if (cause instanceof TimeoutException) {
        leave(connection, message);
      }
    }
  }
}
