package io.fourfold;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.fourfold.v1.Command;
import io.fourfold.v1.Reply;
import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ClientCall;
import io.grpc.Context;
import io.grpc.Contexts;
import io.grpc.Deadline;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import java.util.Objects;
import java.util.concurrent.Executor;
import java.util.concurrent.TimeoutException;

/**
 * One attempt at a unary call, which goes through the pipeline or by itself, as its request allows.
 * Its users are {@link RetryingCall} and blocking stubs, which send that request straight after the
 * start and before any cancellation.
 */
final class PipelinedCall<Q, R> extends ClientCall<Q, R> implements Context.CancellationListener {
  private final Pipeline pipeline;
  private final Channel channel;
  private final MethodDescriptor<Q, R> method;
  private final CallOptions options;
  private final Context context = Context.current();

  private Listener<R> listener;
  private Metadata headers;
  private Command command;

  /** One of these two is set by {@link #sendMessage}. */
  private Pipeline.Ticket ticket;

  private ClientCall<Q, R> ownCall;

  PipelinedCall(
      Pipeline pipeline, Channel channel, MethodDescriptor<Q, R> method, CallOptions options) {
    this.pipeline = pipeline;
    this.channel = channel;
    this.method = method;
    this.options = options;
  }

  @Override
  public void start(Listener<R> responseListener, Metadata requestHeaders) {
    listener = responseListener;
    headers = requestHeaders;
  }

  /** The one reply is always wanted. */
  @Override
  public void request(int messages) {}

  @Override
  public void sendMessage(Q request) {
    command = isCustomized() ? null : Commands.of(request);
    if (command != null) {
      submit();
      return;
    }
    ownCall = channel.newCall(method, options);
    ownCall.start(listener, headers);
    ownCall.request(2);
    ownCall.sendMessage(request);
  }

  @Override
  public void halfClose() {
    if (ownCall != null) {
      ownCall.halfClose();
    }
  }

  @Override
  public void cancel(String message, Throwable cause) {
    if (ownCall != null) {
      ownCall.cancel(message, cause);
    } else if (ticket != null) {
      ticket.fail(Status.CANCELLED.withDescription(message).withCause(cause), new Metadata());
    }
  }

  @Override
  public void cancelled(Context ended) {
    ticket.fail(Contexts.statusFromCancelled(ended), new Metadata());
  }

  /** Whether it has headers or options that a shared stream cannot honour. */
  private boolean isCustomized() {
    return !headers.keys().isEmpty()
        || options.getCredentials() != null
        || options.getAuthority() != null
        || options.getCompressor() != null
        || options.getMaxInboundMessageSize() != null
        || options.getMaxOutboundMessageSize() != null
        || options.isWaitForReady()
        || !options.getStreamTracerFactories().isEmpty();
  }

  private void submit() {
    Deadline deadline = earlier(options.getDeadline(), context.getDeadline());
    ticket = new Pipeline.Ticket(command, deadline);
    context.addListener(this, Runnable::run);
    if (deadline != null && deadline.isExpired()) {
      ticket.reply.completeExceptionally(new TimeoutException());
    } else if (deadline != null) {
      ticket.reply.orTimeout(deadline.timeRemaining(NANOSECONDS), NANOSECONDS);
    }
    if (!ticket.reply.isDone()) {
      pipeline.submit(ticket);
    }
    // After the submission, so that a withdrawal cannot come before it.
    ticket.reply.whenComplete(this::ended);
  }

  private void ended(Reply reply, Throwable failure) {
    if (failure != null) {
      pipeline.withdraw(ticket);
    }
    context.removeListener(this);
    // A blocking stub wakes only for a task on the executor that it put in the options.
    Executor executor = Objects.requireNonNullElse(options.getExecutor(), pipeline.executor());
    executor.execute(context.wrap(() -> report(reply, failure)));
  }

  private void report(Reply reply, Throwable failure) {
    if (failure != null) {
      close(failure);
      return;
    }
    R response;
    try {
      response = responseIn(reply);
    } catch (StatusRuntimeException refusal) {
      close(refusal);
      return;
    }
    listener.onHeaders(new Metadata());
    listener.onMessage(response);
    listener.onClose(Status.OK, new Metadata());
  }

  @SuppressWarnings("unchecked") // A reply has the response type of its command's method.
  private R responseIn(Reply reply) {
    return (R) Commands.response(command, reply);
  }

  private void close(Throwable failure) {
    Status status =
        failure instanceof TimeoutException
            ? Status.DEADLINE_EXCEEDED.withDescription("the deadline passed with no reply")
            : Status.fromThrowable(failure);
    Metadata trailers = Status.trailersFromThrowable(failure);
    listener.onClose(status, trailers == null ? new Metadata() : trailers);
  }

  private static Deadline earlier(Deadline one, Deadline other) {
    if (one == null || other == null) {
      return one == null ? other : one;
    }
    return one.minimum(other);
  }
}
