package io.fourfold;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.grpc.CallOptions;
import io.grpc.ClientCall;
import io.grpc.Context;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import java.lang.System.Logger.Level;
import java.util.concurrent.TimeoutException;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;

/**
 * A server stream that is called again when it breaks or goes silent. One thread pulls its frames,
 * and any may close it.
 */
final class Subscription<Q, R> {
  private static final System.Logger LOG = System.getLogger(Subscription.class.getName());

  private final Fourfold client;
  private final MethodDescriptor<Q, R> method;
  private final Supplier<Q> request;
  private Connection connection;
  private boolean established;
  private boolean closed;

  /** {@code request} is asked for each connection, and so can say where to resume. */
  Subscription(Fourfold client, MethodDescriptor<Q, R> method, Supplier<Q> request) {
    this.client = client;
    this.method = method;
    this.request = request;
  }

  /**
   * The next frame, or null once the stream has ended or been closed. The first is tried for within
   * the retry budget, so that a wrong address is reported, and later ones without end.
   */
  synchronized R next() {
    Backoff backoff = new Backoff();
    try {
      while (!closed) {
        try {
          return pull();
        } catch (FourfoldException error) {
          connection = null;
          pauseOrGiveUp(error, backoff);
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
    if (connection != null) {
      connection.call.cancel("closed by the client", null);
      connection = null;
    }
    notifyAll();
  }

  private R pull() throws InterruptedException {
    if (client.isClosed()) {
      throw new FourfoldException(Status.CANCELLED.withDescription("the client is closed"), null);
    }
    if (connection == null) {
      // The stream outlives whatever call the thread happens to be serving.
      Context.ROOT.run(() -> connection = new Connection());
    }
    Connection current = connection;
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

  private void pauseOrGiveUp(FourfoldException error, Backoff backoff) throws InterruptedException {
    long wait = backoff.nextNanos();
    boolean spent = !established && backoff.exceeds(client.retryBudget(), wait);
    if (spent || !error.isRetryable() || client.isClosed()) {
      close();
      throw error;
    }
    Level level = backoff.isFirstWait() ? Level.WARNING : Level.DEBUG;
    LOG.log(level, "Reconnecting {0} after {1}", method.getBareMethodName(), error.getMessage());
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

  private final class Connection extends ClientCall.Listener<R> {
    final ClientCall<Q, R> call = client.nodes().newCall(method, CallOptions.DEFAULT);
    R frame;
    Status status;
    Metadata trailers;

    Connection() {
      call.start(this, new Metadata());
      call.sendMessage(request.get());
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
