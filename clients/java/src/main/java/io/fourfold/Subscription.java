package io.fourfold;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.grpc.CallOptions;
import io.grpc.ClientCall;
import io.grpc.Context;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import java.util.concurrent.TimeoutException;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;

/**
 * A server stream that is called again when it breaks or goes silent. One thread pulls its frames,
 * and any may close it.
 */
final class Subscription<Q, R> {
  private final Fourfold client;
  private final MethodDescriptor<Q, R> method;
  private final Supplier<Q> request;

  /** Its own, since the stream outlives whatever call the thread happens to be serving. */
  private final Context.CancellableContext context = Context.ROOT.withCancellation();

  private volatile Attempt attempt;
  private boolean established;
  private volatile boolean closed;

  /**
   * {@code request} is asked for each attempt, and so can say where to resume. It may make calls:
   * their failure is the attempt's, and closing cancels them.
   */
  Subscription(Fourfold client, MethodDescriptor<Q, R> method, Supplier<Q> request) {
    this.client = client;
    this.method = method;
    this.request = request;
  }

  /** A subscription that takes over from this closed one. */
  synchronized Subscription<Q, R> reopened() {
    var successor = new Subscription<>(client, method, request);
    successor.established = established;
    return successor;
  }

  /**
   * The next frame, or null once the stream has ended or been closed. The first is tried for within
   * the retry budget, so that a wrong address is reported, and later ones without end.
   */
  R next() {
    Backoff backoff = new Backoff();
    try {
      while (!closed) {
        try {
          return pull(connect());
        } catch (StatusRuntimeException thrown) {
          boolean wasDirect = attempt != null && attempt.call.isDirect();
          attempt = null;
          pauseOrGiveUp(FourfoldException.from(thrown), backoff, wasDirect);
        }
      }
      return null;
    } catch (InterruptedException interrupted) {
      close();
      Thread.currentThread().interrupt();
      throw new FourfoldException(
          Status.CANCELLED.withDescription("the thread was interrupted").withCause(interrupted),
          null);
    }
  }

  synchronized void close() {
    closed = true;
    context.cancel(null);
    notifyAll();
  }

  /** Takes no lock, so that closing need not wait for the request's calls. */
  private Attempt connect() {
    if (client.isClosed()) {
      throw new FourfoldException(Status.CANCELLED.withDescription("the client is closed"), null);
    }
    if (attempt == null) {
      context.run(() -> attempt = new Attempt(request.get()));
    }
    return attempt;
  }

  private synchronized R pull(Attempt current) throws InterruptedException {
    // Asking for one frame at a time bounds memory, and keeps the caller's time off this clock.
    current.call.request(1);
    long timeout = NANOSECONDS.convert(client.heartbeatTimeout());
    if (!await(timeout, () -> current.frame != null || current.status != null)) {
      String message = "no frame came for " + client.heartbeatTimeout().toMillis() + " ms";
      current.call.cancel(message, new TimeoutException(message));
      throw new FourfoldException(Status.UNAVAILABLE.withDescription(message), null);
    }
    if (closed) {
      return null;
    }
    R frame = current.frame;
    if (frame != null) {
      current.frame = null;
      established = true;
      return frame;
    }
    if (!current.status.isOk()) {
      throw new FourfoldException(current.status, current.trailers);
    }
    close();
    return null;
  }

  private synchronized void pauseOrGiveUp(
      FourfoldException error, Backoff backoff, boolean wasDirect) throws InterruptedException {
    if (closed) {
      return;
    }
    long wait = backoff.nextNanos();
    // After a direct call's failure, the user's addresses have yet to be tried.
    boolean counts = !established && !(wasDirect && error.isNodeFailure());
    boolean spent = counts && backoff.exceeds(client.retryBudget(), wait);
    if (spent || !error.isRetryable() || client.isClosed()) {
      close();
      throw error;
    }
    await(wait, () -> false);
  }

  /** Waits for a condition or for closing, and returns false if the time ran out first. */
  private boolean await(long nanos, BooleanSupplier condition) throws InterruptedException {
    long start = System.nanoTime();
    while (!closed && !condition.getAsBoolean()) {
      long left = nanos - (System.nanoTime() - start);
      if (left <= 0) {
        return false;
      }
      NANOSECONDS.timedWait(this, left);
    }
    return true;
  }

  private final class Attempt extends ClientCall.Listener<R> {
    final WatchedCall<Q, R> call;
    R frame;
    Status status;
    Metadata trailers;

    Attempt(Q message) {
      call = client.router().newCall(method, CallOptions.DEFAULT, message);
      call.start(this, new Metadata());
      call.sendMessage(message);
      call.halfClose();
    }

    @Override
    public void onMessage(R message) {
      synchronized (Subscription.this) {
        frame = message;
        Subscription.this.notifyAll();
      }
    }

    @Override
    public void onClose(Status outcome, Metadata received) {
      synchronized (Subscription.this) {
        status = outcome;
        trailers = received;
        Subscription.this.notifyAll();
      }
    }
  }
}
