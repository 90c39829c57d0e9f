package io.fourfold.scenarios;

import com.google.protobuf.Any;
import com.google.rpc.ErrorInfo;
import io.fourfold.v1.BitmapServiceGrpc;
import io.fourfold.v1.StreamServiceGrpc;
import io.grpc.Metadata;
import io.grpc.ServerCall;
import io.grpc.ServerCallHandler;
import io.grpc.ServerInterceptor;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.netty.shaded.io.grpc.netty.NettyServerBuilder;
import io.grpc.protobuf.StatusProto;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;

/** A node that has lost its cluster, and so answers every call with NO_QUORUM. */
final class Minority implements ServerInterceptor, AutoCloseable {
  private static final Metadata.Key<String> READ =
      Metadata.Key.of("fourfold-read", Metadata.ASCII_STRING_MARSHALLER);

  /** Each call's method, and its fourfold-read header if it had one. */
  final List<String> calls = new CopyOnWriteArrayList<>();

  private final io.grpc.Server server;

  Minority() throws IOException {
    server =
        NettyServerBuilder.forAddress(new InetSocketAddress("127.0.0.1", 0))
            .addService(new BitmapServiceGrpc.BitmapServiceImplBase() {})
            .addService(new StreamServiceGrpc.StreamServiceImplBase() {})
            .intercept(this)
            .build()
            .start();
  }

  static StatusRuntimeException error(Status status, String reason) {
    var info = ErrorInfo.newBuilder().setDomain("fourfold").setReason(reason).build();
    var details = com.google.rpc.Status.newBuilder().setCode(status.getCode().value());
    return StatusProto.toStatusRuntimeException(details.addDetails(Any.pack(info)).build());
  }

  String address() {
    return "127.0.0.1:" + server.getPort();
  }

  @Override
  public <Q, R> ServerCall.Listener<Q> interceptCall(
      ServerCall<Q, R> call, Metadata headers, ServerCallHandler<Q, R> next) {
    String method = call.getMethodDescriptor().getBareMethodName();
    calls.add(headers.containsKey(READ) ? method + " " + headers.get(READ) : method);
    StatusRuntimeException refusal = error(Status.UNAVAILABLE, "NO_QUORUM");
    call.close(refusal.getStatus(), refusal.getTrailers());
    return new ServerCall.Listener<>() {};
  }

  @Override
  public void close() {
    server.shutdownNow();
  }
}
