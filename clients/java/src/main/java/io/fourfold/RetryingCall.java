package io.fourfold;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ClientCall;
import io.grpc.ClientInterceptor;
import io.grpc.Context;
import io.grpc.Deadline;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.ForkJoinPool;

/**
 * A call that is sent again under one request ID, and whose listener sees only the last attempt. A
 * server stream is sent again only until its first frame. gRPC's own retries cannot tell reasons
 * apart, and stop once headers have arrived.
 */
final class RetryingCall<Q, R> extends ClientCall<Q, R> {
  private final Router router;
  private final MethodDescriptor<Q, R> method;
  private final boolean streaming;
  private final CallOptions options;
  private final Duration budget;
  private final Context context = Context.current();
  private final Backoff backoff = new Backoff();

  private Listener<R> listener;
  private Metadata headers;
  private Q request;
  private WatchedCall<Q, R> inFlight;
  private boolean mayGoDirect;
  private int framesWanted;
  private boolean finished;

  /** Null unless the call was cancelled. */
  private volatile Status cancellation;

  private RetryingCall(
      Router router, MethodDescriptor<Q, R> method, CallOptions options, Duration budget) {
    this.router = router;
    this.method = method;
    this.streaming = !method.getType().serverSendsOneMessage();
    this.options = options;
    this.budget = budget;
    // A stream cannot resume, so the loss of a leader would fail it.
    this.mayGoDirect = !streaming;
  }

  static ClientInterceptor interceptor(Router router, Duration budget) {
    return new ClientInterceptor() {
      @Override
      public <A, B> ClientCall<A, B> interceptCall(
          MethodDescriptor<A, B> method, CallOptions options, Channel next) {
        if (!method.getType().clientSendsOneMessage()) {
          return next.newCall(method, options);
        }
        return new RetryingCall<>(router, method, options, budget);
      }
    };
  }

  @Override
  public synchronized void start(Listener<R> responseListener, Metadata requestHeaders) {
    listener = responseListener;
    headers = requestHeaders;
  }

  @Override
  public synchronized void request(int messages) {
    framesWanted = (int) Math.min(Integer.MAX_VALUE, (long) framesWanted + messages);
    if (streaming && inFlight != null) {
      inFlight.request(messages);
    }
  }

  @Override
  public synchronized void sendMessage(Q message) {
    request = RequestIds.stamp(message);
  }

  @Override
  public void halfClose() {
    attempt();
  }

  @Override
  public void cancel(String message, Throwable cause) {
    ClientCall<Q, R> call;
    synchronized (this) {
      if (finished || cancellation != null || listener == null) {
        return;
      }
      cancellation = Status.CANCELLED.withDescription(message).withCause(cause);
      call = inFlight;
    }
    if (call != null) {
      call.cancel(message, cause);
      return;
    }
    // A blocking stub wakes only for a task on the executor that it put in the options.
    Executor executor =
        options.getExecutor() == null ? ForkJoinPool.commonPool() : options.getExecutor();
    executor.execute(() -> listener.onClose(cancellation, new Metadata()));
  }

  private synchronized void attempt() {
    if (cancellation != null) {
      return;
    }
    if (router.isClosed()) {
      // A closed channel may have lost the executor on which it would report this.
      cancel("the client is closed", null);
      return;
    }
    context.run(
        () -> {
          // The transport takes the headers over and adds to them.
          Metadata copy = new Metadata();
          copy.merge(headers);
          WatchedCall<Q, R> call = router.newCall(method, options, mayGoDirect ? request : null);
          inFlight = call;
          call.start(new Attempt(), copy);
          call.request(streaming ? framesWanted : 1);
          call.sendMessage(request);
          call.halfClose();
        });
  }

  /** Arranges another attempt, or returns false if this outcome is the call's. */
  private synchronized boolean retry(Status status, Metadata trailers, boolean begun) {
    boolean wasDirect = inFlight.isDirect();
    inFlight = null;
    boolean wanted = !begun && cancellation == null && !context.isCancelled() && !router.isClosed();
    finished =
        !wanted || status.isOk() || !retryAfter(new FourfoldException(status, trailers), wasDirect);
    return !finished;
  }

  private boolean retryAfter(FourfoldException error, boolean wasDirect) {
    if (wasDirect && error.isNodeFailure()) {
      // The budget is not spent, since the user's addresses have yet to be tried.
      mayGoDirect = false;
      attemptAfter(0);
      return true;
    }
    if (!error.isRetryable()) {
      return false;
    }
    long wait = backoff.nextNanos();
    boolean inTime =
        !backoff.exceeds(budget, wait)
            && allows(options.getDeadline(), wait)
            && allows(context.getDeadline(), wait);
    if (inTime) {
      attemptAfter(wait);
    }
    return inTime;
  }

  private void attemptAfter(long nanos) {
    // Starting an attempt never blocks, so it can run on the timer's thread.
    CompletableFuture.delayedExecutor(nanos, NANOSECONDS, Runnable::run).execute(this::attempt);
  }

  private static boolean allows(Deadline deadline, long waitNanos) {
    return deadline == null || deadline.timeRemaining(NANOSECONDS) > waitNanos;
  }

  private final class Attempt extends Listener<R> {
    private Metadata replyHeaders;
    private R reply;
    private boolean begun;

    @Override
    public void onHeaders(Metadata received) {
      replyHeaders = received;
    }

    @Override
    public void onMessage(R message) {
      if (!streaming) {
        reply = message;
        return;
      }
      if (!begun) {
        begun = true;
        listener.onHeaders(replyHeaders);
      }
      listener.onMessage(message);
    }

    @Override
    public void onClose(Status status, Metadata trailers) {
      if (retry(status, trailers, begun)) {
        return;
      }
      if (cancellation != null && !status.isOk()) {
        // The attempt may have failed just before, with an error that would have been retried.
        listener.onClose(cancellation, new Metadata());
        return;
      }
      Status outcome = status;
      try {
        if (replyHeaders != null && !begun) {
          listener.onHeaders(replyHeaders);
        }
        if (reply != null) {
          listener.onMessage(reply);
        }
      } catch (RuntimeException thrown) {
        outcome = Status.CANCELLED.withDescription("the call's listener threw").withCause(thrown);
      }
      listener.onClose(outcome, trailers);
    }
  }
}
