package io.fourfold.scenarios;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.fourfold.Fourfold;
import io.fourfold.v1.BatchServiceGrpc;
import io.fourfold.v1.PipelineRequest;
import io.fourfold.v1.PipelineResponse;
import io.fourfold.v1.Reply;
import io.fourfold.v1.StreamServiceAddRequest;
import io.fourfold.v1.StreamServiceAddResponse;
import io.fourfold.v1.StreamServiceGrpc;
import io.fourfold.v1.StreamServiceGrpc.StreamServiceFutureStub;
import io.fourfold.v1.TaggedCommand;
import io.fourfold.v1.TaggedReply;
import io.grpc.Context;
import io.grpc.Metadata;
import io.grpc.ServerCall;
import io.grpc.ServerServiceDefinition;
import io.grpc.Status;
import io.grpc.netty.shaded.io.grpc.netty.NettyServerBuilder;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.List;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Uses a node whose pipeline answers each command when and how the test does. */
class PipelineStreamIT {
  private record Received(
      ServerCall<PipelineRequest, PipelineResponse> stream, Metadata headers, TaggedCommand sent) {
    void answer(Reply reply) {
      var result = TaggedReply.newBuilder().setTag(sent.getTag()).setReply(reply);
      stream.sendMessage(PipelineResponse.newBuilder().addResults(result).build());
    }

    String header(String name) {
      return headers.get(Metadata.Key.of(name, Metadata.ASCII_STRING_MARSHALLER));
    }
  }

  private static final StreamServiceAddRequest APPEND = PipelineIT.append(Scenario.number(0));
  private static final Reply ADDED =
      Reply.newBuilder().setStreamAdd(StreamServiceAddResponse.getDefaultInstance()).build();

  private final BlockingQueue<Received> commands = new ArrayBlockingQueue<>(2_000);
  private io.grpc.Server node;
  private Fourfold client;
  private StreamServiceFutureStub stub;

  @BeforeEach
  void start() throws IOException {
    var service =
        ServerServiceDefinition.builder(BatchServiceGrpc.SERVICE_NAME)
            .addMethod(BatchServiceGrpc.getPipelineMethod(), this::accept)
            .build();
    var address = new InetSocketAddress("127.0.0.1", 0);
    node = NettyServerBuilder.forAddress(address).addService(service).build().start();
    var builder = Fourfold.builder("127.0.0.1:" + node.getPort()).token("secret").localReads(true);
    client = builder.pipelining(true).connect();
    stub = StreamServiceGrpc.newFutureStub(client.channel());
  }

  @AfterEach
  void stop() {
    client.close();
    node.shutdownNow();
  }

  @Test
  void aCommandIsRetriedAfterItsStreamButNotAfterAnUnknownReply() throws Exception {
    Future<?> reply = stub.withDeadlineAfter(50, SECONDS).add(APPEND);
    Received first = commands.take();
    assertFalse(first.sent().getCommand().getStreamAdd().getRequestId().isEmpty());
    long timeout = first.sent().getTimeout().getSeconds();
    assertTrue(timeout > 0 && timeout < 50);
    first.stream().close(Status.OK, new Metadata());

    Received second = commands.take();
    assertEquals(first.sent().getCommand(), second.sent().getCommand());
    assertEquals("Bearer secret", second.header("authorization"));
    assertEquals("local", second.header("fourfold-read"));
    second.answer(Reply.getDefaultInstance());
    assertEquals(Status.Code.DATA_LOSS, codeOf(reply));
  }

  @Test
  void abandonedCommandsKeepTheirPlaces() throws Exception {
    Received last = null;
    try (var context = Context.current().withCancellation()) {
      Future<?> reply = context.call(() -> stub.add(APPEND));
      for (int n = 1; n < 1_024; n++) {
        context.run(() -> stub.add(APPEND));
      }
      for (int n = 0; n < 1_024; n++) {
        last = commands.take();
      }
      context.cancel(null);
      assertEquals(Status.Code.CANCELLED, codeOf(reply));
    }

    Future<?> late = stub.withDeadlineAfter(50, MILLISECONDS).add(APPEND);
    assertEquals(Status.Code.DEADLINE_EXCEEDED, codeOf(late));
    Future<?> patient = stub.add(APPEND);
    assertNull(commands.peek());
    last.answer(ADDED);
    Received next = commands.take();
    assertFalse(next.sent().hasTimeout());
    next.answer(ADDED);
    assertEquals(ADDED.getStreamAdd(), patient.get());
  }

  @Test
  void closingFailsItsCommandsAndEndsItsThreads() throws Exception {
    Future<?> reply = stub.add(APPEND);
    commands.take();
    List<Thread> threads =
        Thread.getAllStackTraces().keySet().stream()
            .filter(thread -> thread.getName().equals("fourfold-pipeline"))
            .toList();
    assertFalse(threads.isEmpty());
    client.close();
    assertEquals(Status.Code.UNAVAILABLE, codeOf(reply));
    for (Thread thread : threads) {
      thread.join(10_000);
      assertFalse(thread.isAlive());
    }
  }

  private ServerCall.Listener<PipelineRequest> accept(
      ServerCall<PipelineRequest, PipelineResponse> stream, Metadata headers) {
    stream.sendHeaders(new Metadata());
    stream.request(Integer.MAX_VALUE);
    return new ServerCall.Listener<>() {
      @Override
      public void onMessage(PipelineRequest frame) {
        frame.getCommandsList().forEach(sent -> commands.add(new Received(stream, headers, sent)));
      }
    };
  }

  private static Status.Code codeOf(Future<?> reply) {
    return Status.fromThrowable(assertThrows(ExecutionException.class, reply::get)).getCode();
  }
}
