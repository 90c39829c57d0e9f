package io.fourfold.scenarios;

import static io.fourfold.scenarios.Minority.error;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.fourfold.Fourfold;
import io.fourfold.v1.BatchServiceGrpc;
import io.fourfold.v1.BitmapServiceGrpc;
import io.fourfold.v1.CombineRequest;
import io.fourfold.v1.CombineResponse;
import io.fourfold.v1.Command;
import io.fourfold.v1.ExecuteRequest;
import io.fourfold.v1.ExecuteResponse;
import io.fourfold.v1.FieldOperation;
import io.fourfold.v1.FieldsRequest;
import io.fourfold.v1.FieldsResponse;
import io.fourfold.v1.SetBitRequest;
import io.fourfold.v1.SetBitResponse;
import io.fourfold.v1.StreamServiceLengthRequest;
import io.fourfold.v1.TransactRequest;
import io.fourfold.v1.TransactResponse;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.netty.shaded.io.grpc.netty.NettyServerBuilder;
import io.grpc.stub.StreamObserver;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.Collections;
import java.util.List;
import java.util.Queue;
import java.util.UUID;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Uses a scripted bitmap service, since a real server cannot be made to give these errors. */
class RetryIT {
  private static final SetBitRequest SET = SetBitRequest.newBuilder().setKey("a").build();

  private final Queue<StatusRuntimeException> failures = new ConcurrentLinkedQueue<>();
  private final BlockingQueue<String> ids = new ArrayBlockingQueue<>(100);
  private io.grpc.Server scripted;
  private Fourfold client;

  @BeforeEach
  void start() throws IOException {
    var address = new InetSocketAddress("127.0.0.1", 0);
    scripted =
        NettyServerBuilder.forAddress(address)
            .addService(new Script())
            .addService(new BatchScript())
            .build()
            .start();
    client = Fourfold.connect("127.0.0.1:" + scripted.getPort());
  }

  @AfterEach
  void stop() {
    client.close();
    scripted.shutdownNow();
  }

  @Test
  void passingFailuresAreRetriedUnderOneId() {
    failures.add(error(Status.RESOURCE_EXHAUSTED, "OVERLOADED"));
    failures.add(error(Status.UNKNOWN, "OUTCOME_UNKNOWN"));
    failures.add(error(Status.UNAVAILABLE, "SHUTTING_DOWN"));
    failures.add(Status.INTERNAL.asRuntimeException());
    client.bitmap().setBit(SET);
    String id = UUID.fromString(ids.element()).toString();
    assertEquals(Collections.nCopies(5, id), List.copyOf(ids));

    ids.clear();
    client.bitmap().setBit(SET);
    assertNotEquals(id, ids.element());
  }

  @Test
  void otherFailuresAreNotRetried() {
    failures.add(error(Status.RESOURCE_EXHAUSTED, "OOM"));
    failures.add(Status.UNAUTHENTICATED.asRuntimeException());
    assertThrows(StatusRuntimeException.class, () -> client.bitmap().setBit(SET));
    assertThrows(StatusRuntimeException.class, () -> client.bitmap().setBit(SET));
    assertEquals(2, ids.size());
  }

  @Test
  void readsGetNoIdAndACallersIdIsKept() {
    var get = FieldOperation.newBuilder().setBits(8);
    client.bitmap().combine(CombineRequest.getDefaultInstance());
    client.bitmap().fields(FieldsRequest.newBuilder().addOperations(get).build());
    client.bitmap().setBit(SET.toBuilder().setRequestId("mine").build());
    assertEquals(List.of("", "", "mine"), List.copyOf(ids));

    ids.clear();
    client.bitmap().combine(CombineRequest.newBuilder().setDestination("d").build());
    client.bitmap().fields(FieldsRequest.newBuilder().addOperations(get.setSet(0)).build());
    assertEquals(List.of(36, 36), ids.stream().map(String::length).toList());
  }

  @Test
  void aBatchGetsAnIdOnlyIfItWrites() {
    var length = StreamServiceLengthRequest.getDefaultInstance();
    var batch =
        ExecuteRequest.newBuilder()
            .addCommands(Command.newBuilder().setStreamLength(length))
            .addCommands(Command.newBuilder().setBitmapCombine(CombineRequest.newBuilder()));
    client.batch().execute(batch.build());
    client.batch().execute(batch.addCommands(Command.newBuilder().setBitmapSetBit(SET)).build());
    assertEquals(List.of(0, 36), ids.stream().map(String::length).toList());

    ids.clear();
    var transaction = TransactRequest.newBuilder().addCommands(batch.getCommands(1));
    client.batch().transact(transaction.build());
    client.batch().transact(transaction.addCommands(batch.getCommands(2)).build());
    assertEquals(List.of(0, 36), ids.stream().map(String::length).toList());
  }

  @Test
  void aDeadlineEndsTheRetries() {
    failures.addAll(Collections.nCopies(50, Status.UNAVAILABLE.asRuntimeException()));
    var stub = client.bitmap().withDeadlineAfter(300, TimeUnit.MILLISECONDS);
    assertThrows(StatusRuntimeException.class, () -> stub.setBit(SET));
    assertTrue(ids.size() < 10, ids.size() + " attempts");
  }

  @Test
  void anInterruptEndsTheRetries() throws Exception {
    failures.addAll(Collections.nCopies(50, Status.UNAVAILABLE.asRuntimeException()));
    Thread caller = Thread.currentThread();
    Background.run(
        () -> {
          ids.take();
          ids.take();
          caller.interrupt();
        });
    var thrown = assertThrows(StatusRuntimeException.class, () -> client.bitmap().setBit(SET));
    assertTrue(Thread.interrupted());
    assertInstanceOf(InterruptedException.class, thrown.getCause());
  }

  @Test
  void closingTheClientEndsTheRetries() throws Exception {
    failures.addAll(Collections.nCopies(50, Status.UNAVAILABLE.asRuntimeException()));
    var reply = BitmapServiceGrpc.newFutureStub(client.channel()).setBit(SET);
    ids.take();
    ids.take();
    client.close();
    assertThrows(ExecutionException.class, () -> reply.get(30, TimeUnit.SECONDS));
  }

  private final class BatchScript extends BatchServiceGrpc.BatchServiceImplBase {
    @Override
    public void transact(TransactRequest request, StreamObserver<TransactResponse> out) {
      ids.add(request.getRequestId());
      out.onNext(TransactResponse.getDefaultInstance());
      out.onCompleted();
    }

    @Override
    public void execute(ExecuteRequest request, StreamObserver<ExecuteResponse> out) {
      ids.add(request.getRequestId());
      out.onNext(ExecuteResponse.getDefaultInstance());
      out.onCompleted();
    }
  }

  private final class Script extends BitmapServiceGrpc.BitmapServiceImplBase {
    @Override
    public void setBit(SetBitRequest request, StreamObserver<SetBitResponse> out) {
      answer(request.getRequestId(), SetBitResponse.getDefaultInstance(), out);
    }

    @Override
    public void combine(CombineRequest request, StreamObserver<CombineResponse> out) {
      answer(request.getRequestId(), CombineResponse.getDefaultInstance(), out);
    }

    @Override
    public void fields(FieldsRequest request, StreamObserver<FieldsResponse> out) {
      answer(request.getRequestId(), FieldsResponse.getDefaultInstance(), out);
    }

    private <R> void answer(String id, R reply, StreamObserver<R> out) {
      ids.add(id);
      StatusRuntimeException failure = failures.poll();
      if (failure == null) {
        out.onNext(reply);
        out.onCompleted();
      } else {
        out.onError(failure);
      }
    }
  }
}
