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
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;

/**
 * A unary call that is sent again under one request ID, and whose listener sees only the last
 * attempt. gRPC's own retries cannot tell reasons apart, and stop once headers have arrived.
 */
final class RetryingCall<Q, R> extends ClientCall<Q, R> {
  private final Supplier<ClientCall<Q, R>> attempts;
  private final CallOptions options;
  private final Duration budget;
  private final BooleanSupplier clientClosed;
  private final Context context = Context.current();
  private final Backoff backoff = new Backoff();

  private Listener<R> listener;
  private Metadata headers;
  private Q request;
  private ClientCall<Q, R> inFlight;
  private boolean cancelled;
  private boolean finished;

  private RetryingCall(
      Supplier<ClientCall<Q, R>> attempts,
      CallOptions options,
      Duration budget,
      BooleanSupplier clientClosed) {
    this.attempts = attempts;
    this.options = options;
    this.budget = budget;
    this.clientClosed = clientClosed;
  }

  static ClientInterceptor interceptor(Duration budget, BooleanSupplier clientClosed) {
    return new ClientInterceptor() {
      @Override
      public <A, B> ClientCall<A, B> interceptCall(
          MethodDescriptor<A, B> method, CallOptions options, Channel next) {
        return method.getType() == MethodDescriptor.MethodType.UNARY
            ? new RetryingCall<>(() -> next.newCall(method, options), options, budget, clientClosed)
            : next.newCall(method, options);
      }
    };
  }

  @Override
  public synchronized void start(Listener<R> responseListener, Metadata requestHeaders) {
    listener = responseListener;
    headers = requestHeaders;
  }

  @Override
  public void request(int messages) {
    // Each attempt asks for the one reply.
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
      if (finished || cancelled || listener == null) {
        return;
      }
      cancelled = true;
      call = inFlight;
    }
    if (call != null) {
      call.cancel(message, cause);
      return;
    }
    // A blocking stub wakes only for a task on the executor that it put in the options.
    Executor executor =
        options.getExecutor() == null ? ForkJoinPool.commonPool() : options.getExecutor();
    Status status = Status.CANCELLED.withDescription(message).withCause(cause);
    executor.execute(() -> listener.onClose(status, new Metadata()));
  }

  private synchronized void attempt() {
    if (cancelled) {
      return;
    }
    if (clientClosed.getAsBoolean()) {
      // A closed channel may have lost the executor on which it would report this.
      cancel("the client is closed", null);
      return;
    }
    context.run(
        () -> {
          // The transport takes the headers over and adds to them.
          Metadata copy = new Metadata();
          copy.merge(headers);
          ClientCall<Q, R> call = attempts.get();
          inFlight = call;
          call.start(new Attempt(), copy);
          call.request(1);
          call.sendMessage(request);
          call.halfClose();
        });
  }

  /** Arranges another attempt, or returns false if this outcome is the call's. */
  private synchronized boolean retry(Status status, Metadata trailers) {
    inFlight = null;
    boolean wanted = !cancelled && !context.isCancelled() && !clientClosed.getAsBoolean();
    if (wanted && !status.isOk() && new FourfoldException(status, trailers).isRetryable()) {
      long wait = backoff.nextNanos();
      if (!backoff.exceeds(budget, wait)
          && allows(options.getDeadline(), wait)
          && allows(context.getDeadline(), wait)) {
        // Starting an attempt never blocks, so it can run on the timer's thread.
        CompletableFuture.delayedExecutor(wait, NANOSECONDS, Runnable::run).execute(this::attempt);
        return true;
      }
    }
    finished = true;
    return false;
  }

  private static boolean allows(Deadline deadline, long waitNanos) {
    return deadline == null || deadline.timeRemaining(NANOSECONDS) > waitNanos;
  }

  private final class Attempt extends Listener<R> {
    private Metadata replyHeaders;
    private R reply;

    @Override
    public void onHeaders(Metadata received) {
      replyHeaders = received;
    }

    @Override
    public void onMessage(R message) {
      reply = message;
    }

    @Override
    public void onClose(Status status, Metadata trailers) {
      if (retry(status, trailers)) {
        return;
      }
      Status outcome = status;
      try {
        if (replyHeaders != null) {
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
