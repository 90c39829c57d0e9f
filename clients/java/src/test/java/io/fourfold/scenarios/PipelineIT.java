package io.fourfold.scenarios;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.fourfold.Fields;
import io.fourfold.Fourfold;
import io.fourfold.FourfoldException;
import io.fourfold.Producer;
import io.fourfold.v1.Cursor;
import io.fourfold.v1.Entry;
import io.fourfold.v1.FetchRequest;
import io.fourfold.v1.Field;
import io.fourfold.v1.NewEntry;
import io.fourfold.v1.SetBitRequest;
import io.fourfold.v1.StatusRequest;
import io.fourfold.v1.StreamServiceAddRequest;
import io.fourfold.v1.StreamServiceAddResponse;
import io.fourfold.v1.StreamServiceGrpc;
import io.grpc.Metadata;
import io.grpc.StatusRuntimeException;
import io.grpc.stub.MetadataUtils;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Future;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class PipelineIT extends Scenario {
  private Fourfold pipelined;

  @BeforeEach
  void connect() {
    pipelined = Fourfold.builder(server.address()).pipelining(true).connect();
  }

  @AfterEach
  void disconnect() {
    pipelined.close();
  }

  @Test
  void onlyOrdinaryCallsOpenThePipeline() throws Exception {
    pipelined.stream().add(append(Fields.text("large", "x".repeat(17 << 10))));
    var fetch = FetchRequest.newBuilder().addStreams(Cursor.newBuilder().setKey(KEY).setAfter("0"));
    assertEquals(1, pipelined.stream().fetch(fetch.setBlock(millis(0)).build()).getBatchesCount());
    var headers = new Metadata();
    headers.put(Metadata.Key.of("trace", Metadata.ASCII_STRING_MARSHALLER), "1");
    var traced = MetadataUtils.newAttachHeadersInterceptor(headers);
    pipelined.stream().withInterceptors(traced).add(append(number(0)));
    assertEquals(0, openStreams());

    try (Producer producer = pipelined.producer()) {
      assertEquals(producer.send(KEY, number(1)).get(), stored(KEY).get(2).getId());
    }
    assertEquals(1, openStreams());
  }

  @Test
  void errorsAreThoseOfPlainCalls() {
    add(1, 1);
    FourfoldException plain = wrongType(client);
    FourfoldException error = wrongType(pipelined);
    assertEquals("WRONGTYPE", error.reason());
    assertEquals(plain.code(), error.code());
    assertEquals(plain.description(), error.description());
  }

  @Test
  void writesAreAppliedOnceThroughAKill() throws Exception {
    // More than the pipeline has places for, on each side of the kill.
    int count = 3_000;
    var stub = StreamServiceGrpc.newFutureStub(pipelined.channel());
    List<Future<StreamServiceAddResponse>> replies = new ArrayList<>();
    for (int n = 0; n < count; n++) {
      replies.add(stub.add(append(number(n))));
      if (n == count / 2) {
        replies.get(0).get();
        server.kill();
      }
    }
    server.start();
    for (Future<?> reply : replies) {
      reply.get();
    }

    List<Entry> stored = stored(KEY);
    assertEquals(count, stored.size());
    for (Entry entry : stored) {
      assertEquals(entry.getId(), replies.get(Integer.parseInt(text(entry, "n"))).get().getIds(0));
    }
  }

  static StreamServiceAddRequest append(Field field) {
    var entry = NewEntry.newBuilder().addFields(field);
    return StreamServiceAddRequest.newBuilder().setKey(KEY).addEntries(entry).build();
  }

  private long openStreams() {
    return pipelined.admin().status(StatusRequest.getDefaultInstance()).getSubscriptions();
  }

  private static FourfoldException wrongType(Fourfold caller) {
    var request = SetBitRequest.newBuilder().setKey(KEY).build();
    return FourfoldException.from(
        assertThrows(StatusRuntimeException.class, () -> caller.bitmap().setBit(request)));
  }
}
