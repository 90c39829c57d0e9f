package io.fourfold.scenarios;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.fourfold.FatalEntryException;
import io.fourfold.GroupConsumer;
import io.fourfold.Handler;
import io.fourfold.StreamReader;
import io.fourfold.v1.Backoff;
import io.fourfold.v1.GroupPolicy;
import io.fourfold.v1.SetGroupPolicyRequest;
import org.junit.jupiter.api.Test;

class PolicyIT extends Scenario {
  @Test
  void onlyWhatTheCodeSetIsComparedAndToTheMillisecond() throws Exception {
    var backoff = Backoff.newBuilder().setInitial(millis(500));
    var inGroup = GroupPolicy.newBuilder().setAckDeadline(millis(5_001));
    createGroup(inGroup.setBackoff(backoff.clone().setMax(millis(9_000))).build());
    var deadline = millis(5_000).toBuilder().setNanos(1);
    var inCode = GroupPolicy.newBuilder().setAckDeadline(deadline).setBackoff(backoff);

    try (Logs logs = new Logs()) {
      client.consumer(KEY, GROUP).createGroup(inCode.build()).start(delivery -> {}).close();
      assertTrue(logs.isEmpty());

      inCode.setBackoff(backoff.setMax(millis(500)));
      client.consumer(KEY, GROUP).createGroup(inCode.build()).start(delivery -> {}).close();
      String warning = logs.await("UpdateGroupPolicy");
      assertTrue(
          warning.contains(": backoff.max is 500 ms in the code and 9 s in the group."), warning);
    }
  }

  @Test
  void thePolicyIsReadAgainAfterABreak() throws Exception {
    createGroup(NO_POLICY);
    Handler rejecting =
        delivery -> {
          throw new FatalEntryException("malformed");
        };
    GroupConsumer consumer = client.consumer(KEY, GROUP).start(rejecting);
    try (consumer;
        StreamReader letters = client.read("dead", "0")) {
      var policy = GroupPolicy.newBuilder().setMaxDeliveries(5).setDeadLetterKey("dead");
      var request = SetGroupPolicyRequest.newBuilder().setKey(KEY).setGroup(GROUP);
      client.stream().setGroupPolicy(request.setPolicy(policy).build());
      server.kill();
      server.start();
      add(1, 1);
      assertEquals("malformed", text(take(letters, 1).get(0), "dead_letter.reason"));
    }
  }
}
