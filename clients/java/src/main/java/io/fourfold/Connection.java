package io.fourfold;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import com.google.protobuf.Empty;
import io.fourfold.v1.ClusterServiceGrpc;
import io.fourfold.v1.ListPartitionsRequest;
import io.fourfold.v1.ListPartitionsResponse;
import io.grpc.CallOptions;
import io.grpc.ClientCall;
import io.grpc.Context;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import io.grpc.protobuf.ProtoUtils;
import io.grpc.stub.ClientCalls;
import io.grpc.stub.StreamObserver;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;

/**
 * One connection to a node, which is probed while calls wait on it in silence. The probe is a
 * health check, since gRPC allows a ping only every 10 s.
 */
final class Connection {
  /** Makes new channels to one address. */
  interface Dialer {
    /** The channel runs {@code onDial} just before it opens a socket. */
    ManagedChannel open(Runnable onDial);
  }

  private static final long QUIET_NANOS = MILLISECONDS.toNanos(1_500);
  private static final long PROBE_NANOS = MILLISECONDS.toNanos(2_500);
  private static final long LIST_NANOS = MILLISECONDS.toNanos(4_000);
  private static final MethodDescriptor.Marshaller<Empty> EMPTY =
      ProtoUtils.marshaller(Empty.getDefaultInstance());
  private static final MethodDescriptor<Empty, Empty> HEALTH_CHECK =
      MethodDescriptor.newBuilder(EMPTY, EMPTY)
          .setType(MethodDescriptor.MethodType.UNARY)
          .setFullMethodName("grpc.health.v1.Health/Check")
          .build();

  private final ManagedChannel channel;

  /** Null unless pipelining is on. */
  private final Pipeline pipeline;

  private final Consumer<Connection> onFrozen;
  private volatile long lastHeard = System.nanoTime();
  private volatile boolean dialed;
  private int outstanding;
  private boolean watching;
  private boolean retired;

  Connection(Dialer dialer, boolean pipelining, Consumer<Connection> onFrozen) {
    this.channel = dialer.open(this::startClock);
    this.pipeline = pipelining ? new Pipeline(channel) : null;
    this.onFrozen = onFrozen;
  }

  String authority() {
    return channel.authority();
  }

  /** The call is outstanding until {@link #callEnded}. */
  synchronized <Q, R> ClientCall<Q, R> newCall(MethodDescriptor<Q, R> method, CallOptions options) {
    outstanding++;
    if (!watching) {
      watching = true;
      checkAfter(QUIET_NANOS);
    }
    if (pipeline != null && method.getType() == MethodDescriptor.MethodType.UNARY) {
      return new PipelinedCall<>(pipeline, channel, method, options);
    }
    return channel.newCall(method, options);
  }

  /** The future ends within a few seconds. */
  CompletableFuture<ListPartitionsResponse> listPartitions() {
    var answer = new CompletableFuture<ListPartitionsResponse>();
    // A pool's task can run on a thread that waits for another, under that one's deadline.
    Context.ROOT.run(() -> listPartitions(answer));
    return answer;
  }

  private void listPartitions(CompletableFuture<ListPartitionsResponse> answer) {
    var method = ClusterServiceGrpc.getListPartitionsMethod();
    ClientCall<ListPartitionsRequest, ListPartitionsResponse> call;
    synchronized (this) {
      // A closed channel may have lost the executor on which it would report this.
      if (isClosed()) {
        answer.completeExceptionally(Status.UNAVAILABLE.asException());
        return;
      }
      call = newCall(method, CallOptions.DEFAULT.withDeadlineAfter(LIST_NANOS, NANOSECONDS));
    }
    answer.whenComplete((list, error) -> callEnded());
    var request = ListPartitionsRequest.getDefaultInstance();
    ClientCalls.asyncUnaryCall(call, request, completing(answer));
  }

  synchronized void callEnded() {
    outstanding--;
    closeIfDrained();
  }

  void heard() {
    lastHeard = System.nanoTime();
  }

  /** Closes once the outstanding calls have ended. Until then it must still carry probes. */
  synchronized void retire() {
    retired = true;
    closeIfDrained();
  }

  /** Fails the outstanding calls with UNAVAILABLE. */
  void close() {
    channel.shutdownNow();
    if (pipeline != null) {
      pipeline.close();
    }
  }

  boolean isClosed() {
    return channel.isShutdown();
  }

  /** The time before this is no fault of the node: a cold JVM can take seconds to load gRPC. */
  private void startClock() {
    if (!dialed) {
      heard();
      dialed = true;
    }
  }

  private void closeIfDrained() {
    if (retired && outstanding == 0) {
      close();
    }
  }

  private static <R> StreamObserver<R> completing(CompletableFuture<R> answer) {
    return new StreamObserver<>() {
      private R reply;

      @Override
      public void onNext(R message) {
        reply = message;
      }

      @Override
      public void onError(Throwable error) {
        answer.completeExceptionally(error);
      }

      @Override
      public void onCompleted() {
        if (reply == null) {
          onError(Status.INTERNAL.withDescription("the call had no reply").asException());
        } else {
          answer.complete(reply);
        }
      }
    };
  }

  private void checkAfter(long nanos) {
    // A check never blocks, so it can run on the timer's thread.
    CompletableFuture.delayedExecutor(nanos, NANOSECONDS, Runnable::run).execute(this::check);
  }

  private synchronized void check() {
    long quiet = dialed ? System.nanoTime() - lastHeard : 0;
    if (outstanding == 0 || isClosed()) {
      watching = false;
    } else if (quiet < QUIET_NANOS) {
      checkAfter(QUIET_NANOS - quiet);
    } else {
      Context.ROOT.run(this::probe);
    }
  }

  private void probe() {
    long heardBefore = lastHeard;
    CallOptions options = CallOptions.DEFAULT.withDeadlineAfter(PROBE_NANOS, NANOSECONDS);
    ClientCall<Empty, Empty> call = channel.newCall(HEALTH_CHECK, options);
    call.start(
        new ClientCall.Listener<>() {
          @Override
          public void onClose(Status status, Metadata trailers) {
            // A refusal is an answer too, and a broken connection fails its calls by itself.
            if (status.getCode() == Status.Code.DEADLINE_EXCEEDED && lastHeard == heardBefore) {
              onFrozen.accept(Connection.this);
              close();
            } else {
              checkAfter(QUIET_NANOS);
            }
          }
        },
        new Metadata());
    call.request(1);
    call.sendMessage(Empty.getDefaultInstance());
    call.halfClose();
  }
}
