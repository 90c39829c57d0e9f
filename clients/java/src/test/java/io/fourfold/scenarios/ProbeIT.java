package io.fourfold.scenarios;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;

import io.fourfold.Fourfold;
import io.fourfold.v1.BitmapServiceGrpc;
import io.fourfold.v1.SetBitRequest;
import io.fourfold.v1.SetBitResponse;
import io.grpc.HandlerRegistry;
import io.grpc.ServerMethodDefinition;
import io.grpc.Status;
import io.grpc.netty.shaded.io.grpc.netty.NettyServerBuilder;
import io.grpc.stub.StreamObserver;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Uses a node that answers each call when the test does, and refuses every probe. */
class ProbeIT {
  private final BlockingQueue<StreamObserver<SetBitResponse>> calls = new ArrayBlockingQueue<>(10);
  private final BlockingQueue<String> probes = new ArrayBlockingQueue<>(100);
  private io.grpc.Server slow;
  private Fourfold client;

  @BeforeEach
  void start() throws IOException {
    var bitmaps =
        new BitmapServiceGrpc.BitmapServiceImplBase() {
          @Override
          public void setBit(SetBitRequest request, StreamObserver<SetBitResponse> out) {
            calls.add(out);
          }
        };
    var others =
        new HandlerRegistry() {
          @Override
          public ServerMethodDefinition<?, ?> lookupMethod(String method, String authority) {
            // A client makes that one for direct routing.
            if (!method.endsWith("/ListPartitions")) {
              probes.add(method);
            }
            return null;
          }
        };
    var address = new InetSocketAddress("127.0.0.1", 0);
    slow =
        NettyServerBuilder.forAddress(address)
            .addService(bitmaps)
            .fallbackHandlerRegistry(others)
            .build()
            .start();
    client = Fourfold.connect("127.0.0.1:" + slow.getPort());
  }

  @AfterEach
  void stop() {
    client.close();
    slow.shutdownNow();
  }

  @Test
  void aSlowCallIsNotCutEvenOnceItsConnectionIsLeft() throws Exception {
    Future<SetBitResponse> patient = call();
    StreamObserver<SetBitResponse> patientReply = calls.take();
    Future<SetBitResponse> refused = call();
    calls.take().onError(Minority.error(Status.UNAVAILABLE, "NO_QUORUM"));
    answer(calls.take());
    refused.get();

    // These take longer than a frozen node is given.
    for (int n = 0; n < 3; n++) {
      assertEquals("grpc.health.v1.Health/Check", probes.take());
    }
    assertNull(calls.peek());
    answer(patientReply);
    patient.get();
  }

  @Test
  void anIdleClientSendsNoProbes() throws Exception {
    Future<SetBitResponse> reply = call();
    // The next probe is then as far off as it can be, so none is on its way.
    probes.take();
    answer(calls.take());
    reply.get();
    probes.clear();
    assertNull(probes.poll(2, TimeUnit.SECONDS));
  }

  private Future<SetBitResponse> call() {
    return BitmapServiceGrpc.newFutureStub(client.channel())
        .setBit(SetBitRequest.getDefaultInstance());
  }

  private static void answer(StreamObserver<SetBitResponse> out) {
    out.onNext(SetBitResponse.getDefaultInstance());
    out.onCompleted();
  }
}
