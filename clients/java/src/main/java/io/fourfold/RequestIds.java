package io.fourfold;

import com.google.protobuf.Descriptors.FieldDescriptor;
import com.google.protobuf.Message;
import io.fourfold.v1.CombineRequest;
import io.fourfold.v1.Command;
import io.fourfold.v1.ExecuteRequest;
import io.fourfold.v1.FieldOperation;
import io.fourfold.v1.FieldsRequest;
import io.fourfold.v1.TransactRequest;
import java.util.List;
import java.util.UUID;

/** Gives writes the ID that makes them safe to send again. */
final class RequestIds {
  private RequestIds() {}

  /** A copy of the request with a fresh ID, or the request itself if it needs none. */
  @SuppressWarnings("unchecked") // A message's builder builds that message's type.
  static <Q> Q stamp(Q request) {
    if (!(request instanceof Message message) || onlyReads(message)) {
      return request;
    }
    FieldDescriptor field = idField(message);
    if (field == null || !"".equals(message.getField(field))) {
      return request;
    }
    return (Q) message.toBuilder().setField(field, UUID.randomUUID().toString()).build();
  }

  private static FieldDescriptor idField(Message request) {
    return request.getDescriptorForType().findFieldByName("request_id");
  }

  /** With an ID, these reads would cost the server a sync and a place in its window of replies. */
  private static boolean onlyReads(Message request) {
    if (request instanceof CombineRequest combine) {
      return !combine.hasDestination();
    }
    if (request instanceof ExecuteRequest batch) {
      return allOnlyRead(batch.getCommandsList());
    }
    if (request instanceof TransactRequest batch) {
      return allOnlyRead(batch.getCommandsList());
    }
    return request instanceof FieldsRequest fields
        && fields.getOperationsList().stream()
            .allMatch(step -> step.getActionCase() == FieldOperation.ActionCase.ACTION_NOT_SET);
  }

  private static boolean allOnlyRead(List<Command> commands) {
    return commands.stream()
        .flatMap(command -> command.getAllFields().values().stream())
        .allMatch(it -> it instanceof Message step && (idField(step) == null || onlyReads(step)));
  }
}
