package io.fourfold.scenarios;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.FieldNamingPolicy;
import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import io.fourfold.ConsumerBuilder;
import io.fourfold.Delivery;
import io.fourfold.FatalEntryException;
import io.fourfold.Fields;
import io.fourfold.Fourfold;
import io.fourfold.FourfoldException;
import io.fourfold.GroupConsumer;
import io.fourfold.Pages;
import io.fourfold.Producer;
import io.fourfold.SendOptions;
import io.fourfold.Transaction;
import io.fourfold.v1.CellCount;
import io.fourfold.v1.Command;
import io.fourfold.v1.Condition;
import io.fourfold.v1.CountCellsRequest;
import io.fourfold.v1.DelayedEntry;
import io.fourfold.v1.Entry;
import io.fourfold.v1.ExistsCondition;
import io.fourfold.v1.Field;
import io.fourfold.v1.GroupPolicy;
import io.fourfold.v1.KeyServiceScanRequest;
import io.fourfold.v1.ListBitsRequest;
import io.fourfold.v1.ListDelayedRequest;
import io.fourfold.v1.ListIdsRequest;
import io.fourfold.v1.ListPendingRequest;
import io.fourfold.v1.PendingEntry;
import io.fourfold.v1.RangeRequest;
import io.fourfold.v1.SetBitRequest;
import io.fourfold.v1.StreamServiceLengthRequest;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.stream.Stream;

/** Runs the client for the table in clients/scenarios, whose README gives the protocol. */
final class Driver {
  private record Options(
      String role,
      String[] addresses,
      boolean pipelining,
      boolean noDirectRouting,
      String key,
      String group,
      String name,
      boolean create,
      boolean transactional,
      Policy policy,
      Integer concurrency,
      Long claimIdleMs,
      Long maxHandlingMs,
      List<Send> entries,
      String call,
      String idMap,
      long page) {}

  private record Policy(
      Long ackDeadlineMs,
      long maxDeliveries,
      String deadLetterKey,
      Long backoffMs,
      String orderByField) {}

  private record Send(String n, long delayMs, String deduplicationId) {}

  private static final Gson JSON =
      new GsonBuilder()
          .setFieldNamingPolicy(FieldNamingPolicy.LOWER_CASE_WITH_UNDERSCORES)
          .create();
  private static final PrintStream OUT = new PrintStream(System.out, true, UTF_8);

  private Driver() {}

  public static void main(String[] args) {
    Options options = JSON.fromJson(args[0], Options.class);
    var builder = Fourfold.builder(options.addresses()).pipelining(options.pipelining());
    if (options.noDirectRouting()) {
      builder.directRouting(false);
    }
    try (Fourfold client = builder.connect()) {
      switch (options.role()) {
        case "consume" -> consume(client, options);
        case "produce" -> produce(client, options);
        case "list" ->
            list(client.pages(), options).forEach(id -> print(Map.of("event", "item", "id", id)));
        case "call" -> call(client, options);
        case "route" -> route(client);
        default -> throw new IllegalArgumentException("unknown role " + options.role());
      }
    } catch (IOException | InterruptedException | RuntimeException error) {
      String reason = FourfoldException.from(error).reason();
      print(Map.of("event", "error", "reason", reason, "message", error.toString()));
      Runtime.getRuntime().halt(1);
    }
    // Halting skips the shutdown hook, and sets the status even after a SIGTERM.
    Runtime.getRuntime().halt(0);
  }

  private static void consume(Fourfold client, Options options) throws InterruptedException {
    var terminated = new CompletableFuture<Void>();
    Runnable hook =
        () -> {
          terminated.complete(null);
          // The JVM ends when its hooks do, so this one waits for the main thread to halt it.
          new Semaphore(0).acquireUninterruptibly();
        };
    Runtime.getRuntime().addShutdownHook(new Thread(hook));
    ConsumerBuilder builder = configure(client, options);
    GroupConsumer consumer =
        options.transactional()
            ? builder.startTransactional(Driver::attachAndHandle)
            : builder.start(Driver::handle);
    terminated.thenRun(consumer::stop);
    consumer.await();
  }

  private static ConsumerBuilder configure(Fourfold client, Options options) {
    ConsumerBuilder builder =
        options.name() == null
            ? client.consumer(options.key(), options.group())
            : client.consumer(options.key(), options.group(), options.name());
    if (options.policy() != null) {
      builder.createGroup(toProto(options.policy()));
    } else if (options.create()) {
      builder.createGroup();
    }
    if (options.concurrency() != null) {
      builder.concurrency(options.concurrency());
    }
    if (options.claimIdleMs() != null) {
      builder.claimIdle(Duration.ofMillis(options.claimIdleMs()));
    }
    if (options.maxHandlingMs() != null) {
      builder.maxHandlingTime(Duration.ofMillis(options.maxHandlingMs()));
    }
    return builder;
  }

  private static GroupPolicy toProto(Policy given) {
    var policy = GroupPolicy.newBuilder().setMaxDeliveries(given.maxDeliveries());
    if (given.ackDeadlineMs() != null) {
      policy.setAckDeadline(Scenario.millis(given.ackDeadlineMs()));
    }
    if (given.deadLetterKey() != null) {
      policy.setDeadLetterKey(given.deadLetterKey());
    }
    if (given.backoffMs() != null) {
      policy.getBackoffBuilder().setInitial(Scenario.millis(given.backoffMs()));
    }
    if (given.orderByField() != null) {
      policy.setOrderByField(given.orderByField());
    }
    return policy.build();
  }

  private static void attachAndHandle(Delivery delivery, Transaction transaction)
      throws IOException, InterruptedException {
    String mark = field(delivery, "mark", null);
    if (mark != null) {
      var request = SetBitRequest.newBuilder().setKey(mark).setValue(true);
      transaction.attach(Command.newBuilder().setBitmapSetBit(request).build());
    }
    String to = field(delivery, "to", null);
    if (to != null) {
      transaction.append(to, Fields.text("n", delivery.text("n")));
    }
    String unless = field(delivery, "unless", null);
    if (unless != null) {
      var absent = ExistsCondition.newBuilder().setKey(unless).setAbsent(true);
      transaction.require(Condition.newBuilder().setExists(absent).build());
    }
    handle(delivery);
  }

  private static void handle(Delivery delivery) throws IOException, InterruptedException {
    String n = field(delivery, "n", "");
    print(Map.of("event", "start", "id", delivery.id(), "n", n));
    Thread.sleep(Long.parseLong(field(delivery, "ms", "0")));
    String action = field(delivery, "do", "ok");
    switch (action) {
      case "ok" -> {}
      case "fail" -> throw new IOException("made to fail");
      case "fail-once" -> {
        if (delivery.entry().getDeliveries() == 1) {
          throw new IOException("made to fail");
        }
      }
      case "fatal" -> throw new FatalEntryException("made to fail");
      case "crash" -> Runtime.getRuntime().halt(9);
      case "hang" -> new Semaphore(0).acquireUninterruptibly();
      default -> throw new IllegalArgumentException("unknown action " + action);
    }
    print(Map.of("event", "done", "id", delivery.id(), "n", n));
  }

  private static String field(Delivery delivery, String name, String absent) {
    return Fields.find(delivery.entry(), name).map(Field::getText).orElse(absent);
  }

  private static void produce(Fourfold client, Options options) throws InterruptedException {
    List<CompletableFuture<String>> ids = new ArrayList<>();
    try (Producer producer = client.producer()) {
      for (Send send : options.entries()) {
        var how = new SendOptions(Duration.ofMillis(send.delayMs()), send.deduplicationId());
        ids.add(producer.send(options.key(), how, Fields.text("n", send.n())));
      }
      for (int i = 0; i < ids.size(); i++) {
        print(Map.of("event", "sent", "n", options.entries().get(i).n(), "id", ids.get(i).join()));
      }
    }
  }

  private static Stream<String> list(Pages pages, Options options) {
    String key = options.key();
    long page = options.page();
    return switch (options.call()) {
      case "range" -> {
        var request = RangeRequest.newBuilder().setKey(key).setLimit(page);
        yield pages.range(request.build()).stream().map(Entry::getId);
      }
      case "pending" -> {
        var request = ListPendingRequest.newBuilder().setKey(key).setGroup(options.group());
        yield pages.pending(request.setLimit(page).build()).stream().map(PendingEntry::getId);
      }
      case "delayed" -> {
        var request = ListDelayedRequest.newBuilder().setKey(key).setLimit(page);
        yield pages.delayed(request.build()).stream().map(DelayedEntry::getHandle);
      }
      case "keys" -> pages.keys(KeyServiceScanRequest.newBuilder().setLimit(page).build()).stream();
      case "ids" ->
          pages.ids(ListIdsRequest.newBuilder().setKey(key).setLimit(page).build()).stream();
      case "bit_ids" -> {
        var request = ListBitsRequest.newBuilder().setKey(key).setIdMap(options.idMap());
        yield pages.bitIds(request.setLimit(page).build()).stream();
      }
      case "cells" -> {
        var request = CountCellsRequest.newBuilder().setKey(key).setPrecision(10);
        yield pages.cells(request.build()).stream().map(CellCount::getGeohash);
      }
      default -> throw new IllegalArgumentException("unknown call " + options.call());
    };
  }

  private static void call(Fourfold client, Options options) throws IOException {
    var request = StreamServiceLengthRequest.newBuilder().setKey(options.key()).build();
    var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    while (input.readLine() != null) {
      print(Map.of("event", "answer", "length", client.stream().length(request).getLength()));
    }
  }

  private static void route(Fourfold client) throws IOException {
    var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      String[] words = line.split(" ");
      KeyedCalls.call(client, words[0], words[1]);
      print(Map.of("event", "answer"));
    }
  }

  private static void print(Map<String, Object> event) {
    OUT.println(JSON.toJson(event));
  }
}
