package io.fourfold;

import io.grpc.CallOptions;
import io.grpc.ForwardingClientCall.SimpleForwardingClientCall;
import io.grpc.ForwardingClientCallListener.SimpleForwardingClientCallListener;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import java.util.concurrent.TimeoutException;

/** A call that tells its connection's owner what it learns of the node. */
final class WatchedCall<Q, R> extends SimpleForwardingClientCall<Q, R> {
  /** Chooses the connections that calls take. */
  interface Owner {
    /** The node has answered on this connection. */
    default void answered(Connection connection) {}

    /** Further calls should not take this connection. */
    void leave(Connection connection, String why);
  }

  private final Owner owner;
  private final Connection connection;

  WatchedCall(
      Owner owner, Connection connection, MethodDescriptor<Q, R> method, CallOptions options) {
    super(connection.newCall(method, options));
    this.owner = owner;
    this.connection = connection;
  }

  /** Whether its address is from the cluster's map, and not from the user. */
  boolean isDirect() {
    return !(owner instanceof Nodes);
  }

  @Override
  public void start(Listener<R> listener, Metadata headers) {
    super.start(
        new SimpleForwardingClientCallListener<>(listener) {
          @Override
          public void onMessage(R message) {
            answered();
            super.onMessage(message);
          }

          @Override
          public void onClose(Status status, Metadata trailers) {
            ended(status, trailers);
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
      owner.leave(connection, message);
    }
  }

  private void answered() {
    connection.heard();
    owner.answered(connection);
  }

  private void ended(Status status, Metadata trailers) {
    // CANCELLED is nearly always the caller's doing, which says nothing of the node.
    if (status.isOk() || status.getCode() == Status.Code.CANCELLED) {
      return;
    }
    var error = new FourfoldException(status, trailers);
    if (error.isNodeFailure()) {
      owner.leave(connection, error.getMessage());
    } else if (!error.reason().isEmpty()) {
      answered();
    }
  }
}
