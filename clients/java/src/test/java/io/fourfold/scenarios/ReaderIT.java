package io.fourfold.scenarios;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.fourfold.Fourfold;
import io.fourfold.StreamReader;
import io.fourfold.v1.Cursor;
import io.fourfold.v1.ReadRequest;
import io.fourfold.v1.TrimRequest;
import io.fourfold.v1.TrimRule;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.junit.jupiter.api.Test;

class ReaderIT extends Scenario {
  @Test
  void aTrimIsReportedAsAGap() {
    add(1, 5);
    var keepTwo = TrimRule.newBuilder().setMaxLength(2);
    client.stream().trim(TrimRequest.newBuilder().setKey(KEY).setTrim(keepTwo).build());
    try (StreamReader reader = client.read(KEY, "1-0")) {
      assertEquals(new StreamReader.Gap(KEY, "3-0"), reader.iterator().next());
      assertEquals(List.of(4, 5), numbers(take(reader, 2)));
    }
  }

  @Test
  void aSilentStreamResumesFromWhereDollarResolved() throws Exception {
    add(1, 1);
    try (Link link = new Link(server);
        Fourfold linked =
            Fourfold.builder(link.address()).heartbeatTimeout(Duration.ofSeconds(1)).connect();
        StreamReader reader = linked.read(KEY, "$")) {
      link.mute();
      add(2, 3);
      assertEquals(List.of(2, 3), numbers(take(reader, 2)));
    }
  }

  @Test
  void aLimitHoldsAcrossReconnects() throws Exception {
    add(1, 2);
    var cursor = Cursor.newBuilder().setKey(KEY).setAfter("0");
    var request = ReadRequest.newBuilder().addStreams(cursor).setLimit(3).build();
    try (StreamReader reader = client.read(request)) {
      assertEquals(List.of(1, 2), numbers(take(reader, 2)));
      server.kill();
      server.start();
      add(3, 9);
      assertEquals(List.of(3), numbers(take(reader, 9)));
    }
  }

  @Test
  void aWideReaderResumesEveryStream() throws Exception {
    var request = ReadRequest.newBuilder();
    for (int n = 0; n < 500; n++) {
      request.addStreams(Cursor.newBuilder().setKey("s" + n).setAfter("$"));
    }
    addTo("s2", 0);
    try (StreamReader reader = client.read(request.build())) {
      addTo("s1", 1);
      assertEquals(List.of(1), numbers(take(reader, 1)));
      addTo("s300", 2);
      assertEquals(List.of(2), numbers(take(reader, 1)));
      server.kill();
      server.start();
      // The last frame had the cursor of none of these.
      addTo("s1", 3);
      addTo("s2", 4);
      addTo("s499", 5);
      assertEquals(List.of(3, 4, 5), numbers(take(reader, 3)).stream().sorted().toList());
      addTo("s300", 6);
      assertEquals(List.of(6), numbers(take(reader, 1)));
    }
  }

  @Test
  void closingEndsABlockedIteration() throws Exception {
    StreamReader reader = client.read(KEY, "$");
    Future<Void> iteration = Background.run(() -> assertFalse(reader.iterator().hasNext()));
    assertThrows(TimeoutException.class, () -> iteration.get(100, TimeUnit.MILLISECONDS));
    reader.close();
    iteration.get();
  }

  private void addTo(String key, int n) {
    client.stream().add(PipelineIT.append(number(n)).toBuilder().setKey(key).build());
  }
}
