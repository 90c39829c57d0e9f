import io.fourfold.Fields;
import io.fourfold.Fourfold;
import io.fourfold.v1.KeyServiceDeleteRequest;
import io.fourfold.v1.NewEntry;
import io.fourfold.v1.StreamServiceAddRequest;
import io.fourfold.v1.StreamServiceLengthRequest;
import io.lettuce.core.RedisClient;
import io.lettuce.core.api.sync.RedisCommands;
import java.util.Collections;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.function.LongSupplier;

/** Prints how many appends a second 64 threads make, each with one blocking call at a time. */
public final class Rate {
  /** One stream, through one of the clients. */
  private record Stream(Runnable add, LongSupplier length, Runnable delete, Runnable close) {}

  private static final String USAGE = "usage: rate unary|pipelined|redis ADDRESS SECONDS";
  private static final int CALLERS = 64;

  /** With few cores, the JIT gets little time beside the callers. */
  private static final double WARM_UP_SECONDS = 10;

  private static final String KEY = "rate:" + UUID.randomUUID().toString().substring(0, 8);
  private static final String PAYLOAD = "x".repeat(100);

  private Rate() {}

  public static void main(String[] args) throws ExecutionException, InterruptedException {
    if (args.length != 3) {
      throw new IllegalArgumentException(USAGE);
    }
    double seconds = Double.parseDouble(args[2]);
    Stream stream =
        switch (args[0]) {
          case "unary" -> fourfold(args[1], false);
          case "pipelined" -> fourfold(args[1], true);
          case "redis" -> redis(args[1]);
          default -> throw new IllegalArgumentException(USAGE);
        };
    ExecutorService threads = Executors.newFixedThreadPool(CALLERS);
    try {
      measure(stream, threads, WARM_UP_SECONDS);
      System.out.println(Math.round(measure(stream, threads, seconds)));
    } finally {
      threads.shutdown();
      stream.close().run();
    }
  }

  private static double measure(Stream stream, ExecutorService threads, double seconds)
      throws ExecutionException, InterruptedException {
    long began = System.nanoTime();
    Callable<Long> caller =
        () -> {
          long made = 0;
          while (System.nanoTime() - began < seconds * 1e9) {
            stream.add().run();
            made++;
          }
          return made;
        };
    long calls = 0;
    for (Future<Long> made : threads.invokeAll(Collections.nCopies(CALLERS, caller))) {
      calls += made.get();
    }
    double rate = calls * 1e9 / (System.nanoTime() - began);
    long length = stream.length().getAsLong();
    stream.delete().run();
    if (length != calls) {
      throw new IllegalStateException(calls + " calls left " + length + " entries");
    }
    return rate;
  }

  private static Stream fourfold(String address, boolean pipelining) {
    Fourfold client = Fourfold.builder(address).pipelining(pipelining).connect();
    var stub = client.stream();
    var length = StreamServiceLengthRequest.newBuilder().setKey(KEY).build();
    return new Stream(
        () -> {
          var entry = NewEntry.newBuilder().addFields(Fields.text("body", PAYLOAD));
          stub.add(StreamServiceAddRequest.newBuilder().setKey(KEY).addEntries(entry).build());
        },
        () -> stub.length(length).getLength(),
        () -> client.key().delete(KeyServiceDeleteRequest.newBuilder().addKeys(KEY).build()),
        client::close);
  }

  /** Lettuce pipelines the threads' commands over one connection, which beats a pool of Jedis. */
  private static Stream redis(String address) {
    RedisClient client = RedisClient.create("redis://" + address);
    RedisCommands<String, String> commands = client.connect().sync();
    return new Stream(
        () -> commands.xadd(KEY, "body", PAYLOAD),
        () -> commands.xlen(KEY),
        () -> commands.del(KEY),
        client::shutdown);
  }
}
