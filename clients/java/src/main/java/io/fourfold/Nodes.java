package io.fourfold;

import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ClientCall;
import io.grpc.ForwardingClientCall.SimpleForwardingClientCall;
import io.grpc.ForwardingClientCallListener.SimpleForwardingClientCallListener;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import java.util.List;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicInteger;

/**
 * Sends calls to one address, and moves to the next when it fails. gRPC's own pick-first policy
 * would stay with a node that is connected but answers UNAVAILABLE.
 */
final class Nodes extends Channel {
  private final List<ManagedChannel> channels;
  private final AtomicInteger current = new AtomicInteger();
  private volatile boolean closed;

  Nodes(List<ManagedChannel> channels) {
    this.channels = List.copyOf(channels);
  }

  @Override
  public <Q, R> ClientCall<Q, R> newCall(MethodDescriptor<Q, R> method, CallOptions options) {
    int node = current.get();
    return new WatchedCall<>(node, channels.get(node).newCall(method, options));
  }

  @Override
  public String authority() {
    return channels.get(current.get()).authority();
  }

  boolean isClosed() {
    return closed;
  }

  void close() {
    closed = true;
    channels.forEach(ManagedChannel::shutdownNow);
  }

  private void leave(int node) {
    // Many calls fail together, and must move only one step between them.
    current.compareAndSet(node, (node + 1) % channels.size());
    // gRPC's wait between connections grows to two minutes, and cannot be configured.
    channels.get(node).resetConnectBackoff();
  }

  private final class WatchedCall<Q, R> extends SimpleForwardingClientCall<Q, R> {
    private final int node;

    WatchedCall(int node, ClientCall<Q, R> call) {
      super(call);
      this.node = node;
    }

    @Override
    public void start(Listener<R> listener, Metadata headers) {
      super.start(
          new SimpleForwardingClientCallListener<>(listener) {
            @Override
            public void onClose(Status status, Metadata trailers) {
              // CANCELLED is nearly always the caller's doing, which says nothing of the node.
              if (!status.isOk()
                  && status.getCode() != Status.Code.CANCELLED
                  && new FourfoldException(status, trailers).isNodeFailure()) {
                leave(node);
              }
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
        leave(node);
        channels.get(node).enterIdle();
      }
    }
  }
}
