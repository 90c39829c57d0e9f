package io.fourfold;

import static java.util.concurrent.TimeUnit.NANOSECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import io.fourfold.v1.BatchServiceGrpc;
import io.fourfold.v1.Command;
import io.fourfold.v1.PipelineRequest;
import io.fourfold.v1.PipelineResponse;
import io.fourfold.v1.Reply;
import io.fourfold.v1.TaggedCommand;
import io.fourfold.v1.TaggedReply;
import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ClientCall;
import io.grpc.Context;
import io.grpc.Deadline;
import io.grpc.Metadata;
import io.grpc.Status;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.Iterator;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.SynchronousQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.atomic.AtomicInteger;

/**
 * Carries a connection's commands over one stream, which it opens whenever a command finds none.
 * The stream is not one of the connection's calls, so an idle one is not probed, and nobody hears
 * of its end. Neither gRPC nor a caller's code is called under the lock.
 */
final class Pipeline {
  /** One attempt at a command. {@code deadline} is null if there is none. */
  static final class Ticket {
    final CompletableFuture<Reply> reply = new CompletableFuture<>();
    private final Command command;
    private final Deadline deadline;

    Ticket(Command command, Deadline deadline) {
      this.command = command;
      this.deadline = deadline;
    }

    void fail(Status status, Metadata trailers) {
      // Each caller gets its own, since metadata is not safe to share.
      Metadata copy = new Metadata();
      copy.merge(trailers);
      reply.completeExceptionally(status.asRuntimeException(copy));
    }

    private TaggedCommand tagged(long tag) {
      var tagged = TaggedCommand.newBuilder().setTag(tag).setCommand(command);
      if (deadline != null) {
        long nanos = Math.max(0, deadline.timeRemaining(NANOSECONDS));
        tagged.setTimeout(Durations.toProto(Duration.ofNanos(nanos)));
      }
      return tagged.build();
    }
  }

  /** As many as the server runs at once. */
  private static final int MAX_IN_FLIGHT = 1_024;

  /** A frame ends with the command that crosses this. */
  private static final int FRAME_BYTES = 256 << 10;

  private static final Status ENDED = Status.UNAVAILABLE.withDescription("the pipeline has ended");

  private final Channel channel;

  /** A cached pool, like gRPC's own. Once it is shut down, late failures are reported in place. */
  private final ExecutorService threads =
      new ThreadPoolExecutor(
          0,
          Integer.MAX_VALUE,
          60,
          SECONDS,
          new SynchronousQueue<>(),
          Pipeline::daemon,
          (task, pool) -> task.run());

  /** The calls that wait for a frame or a place. One that ends is withdrawn. */
  private final Set<Ticket> unsent = new LinkedHashSet<>();

  /** A command keeps its place while the server has it, even if its caller has gone. */
  private final Map<Long, Ticket> sent = new HashMap<>();

  private Stream stream;
  private long lastTag;
  private boolean closed;

  Pipeline(Channel channel) {
    this.channel = channel;
  }

  /** For the listeners of calls that name no executor, since they may block. */
  Executor executor() {
    return threads;
  }

  /** Never blocks. */
  void submit(Ticket ticket) {
    Stream carrier = enqueue(ticket);
    if (carrier == null) {
      ticket.fail(ENDED, new Metadata());
    } else {
      carrier.wake();
    }
  }

  /** A write must not start after its caller has given up, as it could after a slow dial. */
  synchronized void withdraw(Ticket ticket) {
    unsent.remove(ticket);
  }

  /** Fails the waiting commands with UNAVAILABLE. The stream ends with the channel. */
  void close() {
    Stream last;
    synchronized (this) {
      closed = true;
      last = stream;
    }
    if (last != null) {
      last.onClose(ENDED, new Metadata());
    }
    threads.shutdown();
  }

  private synchronized Stream enqueue(Ticket ticket) {
    if (closed) {
      return null;
    }
    unsent.add(ticket);
    if (stream == null) {
      stream = new Stream();
    }
    return stream;
  }

  /** Null if the stream has nothing to send. */
  private synchronized PipelineRequest takeFrame(Stream carrier) {
    if (carrier != stream || unsent.isEmpty() || sent.size() == MAX_IN_FLIGHT) {
      return null;
    }
    var frame = PipelineRequest.newBuilder();
    Iterator<Ticket> tickets = unsent.iterator();
    int bytes = 0;
    while (tickets.hasNext() && bytes < FRAME_BYTES && sent.size() < MAX_IN_FLIGHT) {
      Ticket ticket = tickets.next();
      tickets.remove();
      sent.put(++lastTag, ticket);
      TaggedCommand tagged = ticket.tagged(lastTag);
      frame.addCommands(tagged);
      bytes += tagged.getSerializedSize();
    }
    return frame.build();
  }

  private static Thread daemon(Runnable task) {
    Thread thread = new Thread(task, "fourfold-pipeline");
    thread.setDaemon(true);
    return thread;
  }

  private final class Stream extends ClientCall.Listener<PipelineResponse> {
    /** Above zero while {@link #send} runs, which keeps the call to one thread at a time. */
    private final AtomicInteger wakes = new AtomicInteger();

    private ClientCall<PipelineRequest, PipelineResponse> call;

    void wake() {
      if (wakes.getAndIncrement() == 0) {
        threads.execute(this::send);
      }
    }

    /** Needs no timer: commands gather until this has its turn and the transport has room. */
    private void send() {
      if (call == null) {
        Context.ROOT.run(this::open);
      }
      int seen;
      do {
        // Callers that were answered together get to send together.
        Thread.yield();
        seen = wakes.get();
        for (PipelineRequest frame = nextFrame(); frame != null; frame = nextFrame()) {
          call.sendMessage(frame);
        }
      } while (wakes.addAndGet(-seen) > 0);
    }

    private PipelineRequest nextFrame() {
      return call.isReady() ? takeFrame(this) : null;
    }

    private void open() {
      // This listener only hands results on, so it can run on the transport's thread.
      CallOptions options = CallOptions.DEFAULT.withExecutor(Runnable::run);
      call = channel.newCall(BatchServiceGrpc.getPipelineMethod(), options);
      call.start(this, new Metadata());
      call.request(1);
    }

    @Override
    public void onReady() {
      wake();
    }

    @Override
    public void onMessage(PipelineResponse frame) {
      List<Ticket> answered = new ArrayList<>(frame.getResultsCount());
      boolean placesAwaited;
      synchronized (Pipeline.this) {
        placesAwaited = sent.size() == MAX_IN_FLIGHT;
        for (TaggedReply result : frame.getResultsList()) {
          answered.add(sent.remove(result.getTag()));
        }
      }
      for (int i = 0; i < answered.size(); i++) {
        if (answered.get(i) != null) {
          answered.get(i).reply.complete(frame.getResults(i).getReply());
        }
      }
      if (placesAwaited) {
        wake();
      }
      call.request(1);
    }

    @Override
    public void onClose(Status status, Metadata trailers) {
      List<Ticket> waiting = new ArrayList<>();
      synchronized (Pipeline.this) {
        if (stream != this) {
          return;
        }
        stream = null;
        waiting.addAll(sent.values());
        waiting.addAll(unsent);
        sent.clear();
        unsent.clear();
      }
      waiting.forEach(ticket -> ticket.fail(status.isOk() ? ENDED : status, trailers));
    }
  }
}
