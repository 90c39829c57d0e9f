package io.fourfold.scenarios;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.fourfold.Fields;
import io.fourfold.Fourfold;
import io.fourfold.FourfoldException;
import io.fourfold.Producer;
import io.fourfold.StreamReader;
import io.fourfold.v1.Command;
import io.fourfold.v1.ExecuteRequest;
import io.fourfold.v1.FieldOperation;
import io.fourfold.v1.FieldsRequest;
import io.fourfold.v1.FindRequest;
import io.fourfold.v1.KeyServiceDeleteRequest;
import io.fourfold.v1.NewEntry;
import io.fourfold.v1.SetBitRequest;
import io.fourfold.v1.StatusRequest;
import io.fourfold.v1.StreamServiceAddRequest;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class FamiliesIT extends Scenario {
  @Test
  void theExampleUsesAllFourFamilies(@TempDir Path classes) throws Exception {
    String installed = "target/*:target/lib/*";
    run(
        "javac",
        "-Xlint:all",
        "-Werror",
        "-cp",
        installed,
        "-d",
        "" + classes,
        "example/Tour.java");
    assertEquals(
        """
        signed in on both days: 1
        visitors: 2
        car 33 is 1.7 km away
        order A created
        order A paid
        order A shipped
        """,
        run("java", "-cp", installed + ":" + classes, "Tour", server.address()));
    assertEquals(List.of(), pending());
  }

  @Test
  void theScenariosRunOnTheJar() {
    String origin = Fourfold.class.getProtectionDomain().getCodeSource().getLocation().getPath();
    assertTrue(origin.endsWith(".jar"), origin);
  }

  @Test
  void keysBatchesAndAdminAnswer() {
    var set = SetBitRequest.newBuilder().setKey("a").setOffset(7).setValue(true);
    var command = Command.newBuilder().setBitmapSetBit(set);
    var batch = ExecuteRequest.newBuilder().addCommands(command).addCommands(command).build();
    assertTrue(client.batch().execute(batch).getResults(1).getBitmapSetBit().getPrevious());
    var delete = KeyServiceDeleteRequest.newBuilder().addKeys("a").build();
    assertEquals(1, client.key().delete(delete).getDeleted());
    assertFalse(client.admin().status(StatusRequest.getDefaultInstance()).getVersion().isEmpty());
  }

  @Test
  void binaryAndChineseTextComeBackAsWritten() throws Exception {
    var fields = List.of(Fields.text("名字", "订单🚕"), Fields.binary("raw", new byte[] {0, -1, -128}));
    try (Producer producer = client.producer()) {
      producer.send("队列", fields).get();
    }
    assertEquals(fields, stored("队列").get(0).getFieldsList());
  }

  @Test
  void largeIdsAndOffsetsAreExact() {
    String id = "18446744073709551614-9007199254740993";
    var entry = NewEntry.newBuilder().setId(id).addFields(number(1));
    client.stream().add(StreamServiceAddRequest.newBuilder().setKey(KEY).addEntries(entry).build());
    try (StreamReader reader = client.read(KEY, "18446744073709551614-9007199254740992")) {
      assertEquals(id, take(reader, 1).get(0).getId());
    }

    long offset = (1L << 31) + 5;
    var set = SetBitRequest.newBuilder().setKey("bits").setOffset(offset).setValue(true);
    client.bitmap().setBit(set.build());
    var find = FindRequest.newBuilder().setKey("bits").setValue(true).build();
    assertEquals(offset, client.bitmap().find(find).getOffset());

    long value = (1L << 53) + 1;
    var step = FieldOperation.newBuilder().setBits(64).setSigned(true).setIncrement(value);
    var increment = FieldsRequest.newBuilder().setKey("counter").addOperations(step).build();
    assertEquals(value, client.bitmap().fields(increment).getResults(0).getValue());
  }

  @Test
  void anErrorHasItsReason() {
    add(1, 1);
    var set = SetBitRequest.newBuilder().setKey(KEY).setValue(true).build();
    var thrown = assertThrows(StatusRuntimeException.class, () -> client.bitmap().setBit(set));
    FourfoldException error = FourfoldException.from(thrown);
    assertEquals(Status.Code.FAILED_PRECONDITION, error.code());
    assertEquals("WRONGTYPE", error.reason());
    assertTrue(error.description().contains(KEY), error.description());
  }

  private static String run(String... command) throws Exception {
    Process process =
        new ProcessBuilder(command).redirectError(ProcessBuilder.Redirect.INHERIT).start();
    try {
      assertEquals(0, process.waitFor());
      return new String(process.getInputStream().readAllBytes(), UTF_8);
    } finally {
      process.destroyForcibly();
    }
  }
}
