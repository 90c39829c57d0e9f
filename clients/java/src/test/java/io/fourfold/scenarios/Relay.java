package io.fourfold.scenarios;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.fourfold.Fields;
import io.fourfold.Fourfold;
import io.fourfold.GroupConsumer;
import io.fourfold.Handler;
import io.fourfold.Producer;
import io.fourfold.v1.Field;
import io.fourfold.v1.GroupPolicy;
import java.io.PrintStream;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;

/** Passes entries to and from other languages' clients: {@code produce|consume ADDR KEY N}. */
final class Relay {
  private Relay() {}

  public static void main(String[] args) throws InterruptedException {
    try (Fourfold client = Fourfold.connect(args[1].split(","))) {
      switch (args[0]) {
        case "produce" -> produce(client, args[2], Integer.parseInt(args[3]));
        case "consume" -> consume(client, args[2], Integer.parseInt(args[3]));
        default -> throw new IllegalArgumentException("unknown command " + args[0]);
      }
    }
  }

  private static void produce(Fourfold client, String key, int count) throws InterruptedException {
    Field text = Fields.text("text", "订单");
    Field raw = Fields.binary("raw", HexFormat.of().parseHex("00ff80"));
    List<CompletableFuture<String>> ids = new ArrayList<>();
    try (Producer producer = client.producer()) {
      for (int n = 0; n < count; n++) {
        ids.add(producer.send(key, Fields.text("n", "" + n), text, raw));
      }
    }
    ids.forEach(CompletableFuture::join);
  }

  private static void consume(Fourfold client, String key, int count) throws InterruptedException {
    var out = new PrintStream(System.out, true, UTF_8);
    var started = new CompletableFuture<GroupConsumer>();
    var seen = new AtomicInteger();
    Handler print =
        entry -> {
          String raw = HexFormat.of().formatHex(entry.binary("raw"));
          out.println(entry.text("n") + " " + entry.text("text") + " " + raw);
          if (seen.incrementAndGet() == count) {
            started.join().stop();
          }
        };
    var builder = client.consumer(key, "relay", "java");
    started.complete(builder.createGroup("0", GroupPolicy.getDefaultInstance()).start(print));
    started.join().await();
  }
}
