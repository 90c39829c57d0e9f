package io.fourfold;

import com.google.protobuf.Any;
import com.google.protobuf.InvalidProtocolBufferException;
import com.google.rpc.ErrorInfo;
import io.grpc.Metadata;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import java.util.Set;

/**
 * A failed call, with the server's reason. The generated stubs throw gRPC's own exception, which
 * {@link #from} converts.
 */
public final class FourfoldException extends StatusRuntimeException {
  private static final long serialVersionUID = 1L;
  private static final Metadata.Key<byte[]> DETAILS =
      Metadata.Key.of("grpc-status-details-bin", Metadata.BINARY_BYTE_MARSHALLER);
  private static final Set<String> PASSING_REASONS = Set.of("OVERLOADED", "OUTCOME_UNKNOWN");

  /** How gRPC reports a connection or an HTTP/2 stream that broke. */
  private static final Set<Status.Code> BROKEN_TRANSPORT =
      Set.of(Status.Code.UNKNOWN, Status.Code.INTERNAL, Status.Code.CANCELLED);

  private final String reason;

  FourfoldException(Status status, Metadata trailers) {
    super(status, trailers);
    this.reason = reasonIn(trailers);
  }

  /** Converts what a stub or a future threw, looking through its causes. */
  public static FourfoldException from(Throwable error) {
    if (error instanceof FourfoldException converted) {
      return converted;
    }
    return new FourfoldException(Status.fromThrowable(error), Status.trailersFromThrowable(error));
  }

  /** The standard gRPC code. */
  public Status.Code code() {
    return getStatus().getCode();
  }

  /** The message, without the code that {@link #getMessage} puts before it. */
  public String description() {
    String description = getStatus().getDescription();
    return description == null ? "" : description;
  }

  /** The server's stable reason, such as {@code WRONGTYPE}. Empty if the transport failed. */
  public String reason() {
    return reason;
  }

  boolean isRetryable() {
    return isNodeFailure() || PASSING_REASONS.contains(reason);
  }

  /** Whether another node is more likely to answer than the one that was asked. */
  boolean isNodeFailure() {
    return code() == Status.Code.UNAVAILABLE
        || (reason.isEmpty() && BROKEN_TRANSPORT.contains(code()));
  }

  private static String reasonIn(Metadata trailers) {
    byte[] details = trailers == null ? null : trailers.get(DETAILS);
    if (details == null) {
      return "";
    }
    try {
      for (Any detail : com.google.rpc.Status.parseFrom(details).getDetailsList()) {
        if (detail.is(ErrorInfo.class)) {
          ErrorInfo info = detail.unpack(ErrorInfo.class);
          if (info.getDomain().equals("fourfold")) {
            return info.getReason();
          }
        }
      }
      return "";
    } catch (InvalidProtocolBufferException malformed) {
      return "";
    }
  }
}
