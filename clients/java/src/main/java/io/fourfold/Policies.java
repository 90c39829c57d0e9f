package io.fourfold;

import com.google.protobuf.Descriptors.FieldDescriptor;
import com.google.protobuf.Message;
import io.fourfold.v1.GroupInfo;
import io.fourfold.v1.GroupPolicy;
import io.fourfold.v1.ListGroupsRequest;
import io.fourfold.v1.StreamServiceGrpc;
import io.fourfold.v1.StreamServiceGrpc.StreamServiceBlockingStub;
import io.grpc.StatusRuntimeException;
import java.lang.System.Logger.Level;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** The policy of a consumer's group in each of its streams, as last read. */
final class Policies {
  private static final System.Logger LOG = System.getLogger(Policies.class.getName());
  private static final GroupPolicy NONE = GroupPolicy.getDefaultInstance();

  private final StreamServiceBlockingStub stub;
  private final ConsumerSettings settings;
  private final Map<String, GroupPolicy> byKey = new ConcurrentHashMap<>();

  /** Kept, since every batch asks, and there may be many streams. */
  private volatile boolean allHaveDeadlines;

  Policies(Fourfold client, ConsumerSettings settings) {
    // With no retries, since the subscription that reads the policies has its own.
    this.stub = StreamServiceGrpc.newBlockingStub(client.nodes());
    this.settings = settings;
  }

  void refresh() {
    settings.keys().forEach(key -> byKey.put(key, read(key)));
    allHaveDeadlines = byKey.values().stream().allMatch(GroupPolicy::hasAckDeadline);
  }

  boolean hasPolicy(String key) {
    return !byKey.get(key).equals(NONE);
  }

  boolean hasDeadLetters(String key) {
    return !byKey.get(key).getDeadLetterKey().isEmpty();
  }

  boolean allHaveDeadlines() {
    return allHaveDeadlines;
  }

  void warnOfDifferences() {
    settings.keys().forEach(this::warnOfDifferences);
  }

  private void warnOfDifferences(String key) {
    Map<String, String> inGroup = fieldsOf(byKey.get(key), "");
    List<String> differences = new ArrayList<>();
    for (var inCode : fieldsOf(settings.policy(), "").entrySet()) {
      String actual = inGroup.getOrDefault(inCode.getKey(), "unset");
      if (!actual.equals(inCode.getValue())) {
        differences.add(
            "%s is %s in the code and %s in the group"
                .formatted(inCode.getKey(), inCode.getValue(), actual));
      }
    }
    if (!differences.isEmpty()) {
      LOG.log(
          Level.WARNING,
          "The %s %s, so the one in the code is not applied: %s. UpdateGroupPolicy changes it."
              .formatted(
                  Text.group(key, settings.group()),
                  hasPolicy(key) ? "has a different policy" : "has no policy",
                  String.join("; ", differences)));
    }
  }

  /** A missing stream or group counts as no policy, and is left for ReadGroup to report. */
  private GroupPolicy read(String key) {
    var request = ListGroupsRequest.newBuilder().setKey(key).setStart(settings.group());
    try {
      return stub.listGroups(request.build()).getGroupsList().stream()
          .findFirst()
          .filter(group -> group.getName().equals(settings.group()))
          .map(GroupInfo::getPolicy)
          .orElse(NONE);
    } catch (StatusRuntimeException thrown) {
      if (FourfoldException.from(thrown).reason().equals("NO_SUCH_KEY")) {
        return NONE;
      }
      throw thrown;
    }
  }

  /** The fields that are set, under names such as {@code backoff.initial}. */
  private static Map<String, String> fieldsOf(Message message, String prefix) {
    Map<String, String> fields = new LinkedHashMap<>();
    for (Map.Entry<FieldDescriptor, Object> field : message.getAllFields().entrySet()) {
      String name = prefix + field.getKey().getName();
      if (field.getValue() instanceof com.google.protobuf.Duration time) {
        fields.put(name, Text.of(Durations.fromProto(time)));
      } else if (field.getValue() instanceof Message nested) {
        fields.putAll(fieldsOf(nested, name + "."));
      } else if (field.getValue() instanceof Long count) {
        fields.put(name, Long.toUnsignedString(count));
      } else {
        fields.put(name, Text.quote(field.getValue()));
      }
    }
    return fields;
  }
}
