package io.fourfold.scenarios;

import static org.junit.jupiter.api.Assertions.assertEquals;

import com.google.protobuf.ByteString;
import io.fourfold.ClientBuilder;
import io.fourfold.Fourfold;
import io.fourfold.GroupConsumer;
import io.fourfold.Producer;
import io.fourfold.StreamReader;
import io.fourfold.v1.ExportRequest;
import io.fourfold.v1.SetBitRequest;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Each part of the client passes over a node with no majority, and then a dead one. */
class FailoverIT extends Scenario {
  private Minority minority;
  private ClientBuilder builder;

  @BeforeEach
  void startOthers(@TempDir Path data) throws Exception {
    minority = new Minority();
    Server dead = new Server(data);
    dead.kill();
    builder = Fourfold.builder(minority.address(), dead.address(), server.address());
  }

  @AfterEach
  void stopOthers() {
    minority.close();
  }

  @Test
  void callsMoveOn() {
    long bytes = 3 << 20;
    try (Fourfold writing = builder.connect();
        Fourfold reading = builder.localReads(true).connect()) {
      var last = SetBitRequest.newBuilder().setKey("b").setOffset(8 * bytes - 1).setValue(true);
      writing.bitmap().setBit(last.build());
      List<ByteString> frames = new ArrayList<>();
      var export = reading.bitmap().export(ExportRequest.newBuilder().setKey("b").build());
      export.forEachRemaining(frame -> frames.add(frame.getData()));
      assertEquals(bytes, ByteString.copyFrom(frames).size());
    }
    assertEquals(List.of("SetBit", "Export local"), minority.calls);
  }

  @Test
  void aProducerAndAReaderMoveOn() throws Exception {
    try (Fourfold writing = builder.connect();
        Fourfold reading = builder.localReads(true).connect();
        StreamReader reader = reading.read(KEY, "0");
        Producer producer = writing.producer()) {
      assertEquals(producer.send(KEY, number(1)).get(), take(reader, 1).get(0).getId());
    }
    assertEquals(List.of("Read local", "Add"), minority.calls);
  }

  @Test
  void aConsumerMovesOn() throws Exception {
    add(1, 1);
    createGroup(NO_POLICY);
    var handled = new CompletableFuture<String>();
    try (Fourfold moving = builder.connect()) {
      GroupConsumer consumer =
          moving.consumer(KEY, GROUP, "c1").start(entry -> handled.complete(entry.id()));
      try (consumer) {
        assertEquals("1-0", handled.get());
      }
    }
    assertEquals(List.of(), pending());
    assertEquals(List.of("ListGroups"), minority.calls);
  }
}
