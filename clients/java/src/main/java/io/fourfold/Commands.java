package io.fourfold;

import com.google.protobuf.Any;
import com.google.protobuf.Descriptors.Descriptor;
import com.google.protobuf.Descriptors.FieldDescriptor;
import com.google.protobuf.Message;
import com.google.rpc.ErrorInfo;
import io.fourfold.v1.Command;
import io.fourfold.v1.CommandError;
import io.fourfold.v1.FetchGroupRequest;
import io.fourfold.v1.FetchRequest;
import io.fourfold.v1.Reply;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.protobuf.StatusProto;
import java.util.Map;
import java.util.stream.Collectors;

/** Turns a unary call's request into a {@link Command}, and its {@link Reply} back. */
final class Commands {
  /** A larger command gains little in a pipeline, and would hold up the others. */
  private static final int MAX_BYTES = 16 << 10;

  private static final Map<Descriptor, FieldDescriptor> FIELDS =
      Command.getDescriptor().getFields().stream()
          .collect(Collectors.toMap(FieldDescriptor::getMessageType, field -> field));

  private Commands() {}

  /** Null if the request needs a call of its own. */
  static Command of(Object request) {
    if (!(request instanceof Message message) || blocks(message)) {
      return null;
    }
    FieldDescriptor field = FIELDS.get(message.getDescriptorForType());
    if (field == null || message.getSerializedSize() > MAX_BYTES) {
      return null;
    }
    return Command.newBuilder().setField(field, message).build();
  }

  /** Returns the response, or throws what the call would have failed with by itself. */
  static Object response(Command command, Reply reply) {
    if (reply.getError().getCode() != Status.Code.OK.value()) {
      throw failure(reply.getError());
    }
    int number = command.getRequestCase().getNumber();
    if (reply.getResponseCase().getNumber() != number) {
      // This code is not retried.
      throw Status.DATA_LOSS
          .withDescription("the reply is not of the kind that the command asks for")
          .asRuntimeException();
    }
    return reply.getField(Reply.getDescriptor().findFieldByNumber(number));
  }

  /** The server can cancel only a call of its own. */
  private static boolean blocks(Message request) {
    return (request instanceof FetchRequest fetch && fetch.hasBlock())
        || (request instanceof FetchGroupRequest group && group.hasBlock());
  }

  private static StatusRuntimeException failure(CommandError error) {
    // A code that gRPC does not know becomes UNKNOWN, where StatusProto would throw.
    int code = Status.fromCodeValue(error.getCode()).getCode().value();
    var status = com.google.rpc.Status.newBuilder().setCode(code).setMessage(error.getMessage());
    if (!error.getReason().isEmpty()) {
      var info = ErrorInfo.newBuilder().setDomain("fourfold").setReason(error.getReason());
      status.addDetails(Any.pack(info.build()));
    }
    return StatusProto.toStatusRuntimeException(status.build());
  }
}
