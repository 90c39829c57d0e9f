package io.fourfold;

import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.BooleanSupplier;
import java.util.stream.Stream;

/** The entries that a consumer holds, each of them queued, running or awaiting its ack. */
final class HeldEntries {
  private record Ref(String key, String id) {
    static Ref of(Delivery delivery) {
      return new Ref(delivery.key(), delivery.id());
    }
  }

  private final long capacity;
  private final Map<Ref, Delivery> queued = new LinkedHashMap<>();
  private final Map<Ref, Delivery> running = new HashMap<>();
  private final Map<Ref, Delivery> succeeded = new LinkedHashMap<>();
  private boolean stopping;
  private boolean handlersDone;

  HeldEntries(long capacity) {
    this.capacity = capacity;
  }

  /** Queues an entry, unless it is one that the server sent again while it is being dealt with. */
  synchronized void offer(Delivery delivery) {
    Ref ref = Ref.of(delivery);
    if (!running.containsKey(ref) && !succeeded.containsKey(ref)) {
      queued.put(ref, delivery);
      notifyAll();
    }
  }

  /** The server bounds what we hold, but replaces entries that others claim while we queue them. */
  synchronized void awaitRoom() {
    await(() -> stopping || queued.size() + succeeded.size() < capacity);
  }

  /** Waits for an entry to run. Returns null once the consumer is stopping. */
  synchronized Delivery takeToRun() {
    await(() -> stopping || !queued.isEmpty());
    if (stopping) {
      return null;
    }
    Ref first = queued.keySet().iterator().next();
    Delivery delivery = queued.remove(first);
    running.put(first, delivery);
    notifyAll();
    return delivery;
  }

  synchronized void succeed(Delivery delivery) {
    running.remove(Ref.of(delivery));
    succeeded.put(Ref.of(delivery), delivery);
    notifyAll();
  }

  /** Comes before the nack, whose reply the next delivery can overtake. */
  synchronized void fail(Delivery delivery) {
    running.remove(Ref.of(delivery));
  }

  /** Waits for entries to acknowledge. Returns none once no more can come. */
  synchronized List<Delivery> awaitSucceeded() {
    await(() -> handlersDone || !succeeded.isEmpty());
    return List.copyOf(succeeded.values());
  }

  synchronized void acknowledged(Collection<Delivery> deliveries) {
    deliveries.forEach(delivery -> succeeded.remove(Ref.of(delivery)));
    notifyAll();
  }

  /** The entries of a stream that are queued or running. */
  synchronized List<Delivery> unfinished(String key) {
    return Stream.concat(running.values().stream(), queued.values().stream())
        .filter(delivery -> delivery.key().equals(key))
        .toList();
  }

  /** Unqueues those of {@code asked} that were taken away, unless they have come back since. */
  synchronized void dropLost(List<Delivery> asked, Collection<String> lostIds) {
    Set<String> lost = new HashSet<>(lostIds);
    for (Delivery delivery : asked) {
      if (lost.contains(delivery.id()) && queued.get(Ref.of(delivery)) == delivery) {
        queued.remove(Ref.of(delivery));
      }
    }
    notifyAll();
  }

  synchronized void stop() {
    stopping = true;
    notifyAll();
  }

  synchronized boolean isStopping() {
    return stopping;
  }

  synchronized List<Delivery> takeUnstarted() {
    List<Delivery> unstarted = new ArrayList<>(queued.values());
    queued.clear();
    return unstarted;
  }

  synchronized void markHandlersDone() {
    handlersDone = true;
    notifyAll();
  }

  /** Only the consumer's own threads wait here, and {@link #stop} is what ends them. */
  private void await(BooleanSupplier condition) {
    while (!condition.getAsBoolean()) {
      try {
        wait();
      } catch (InterruptedException stray) {
        continue;
      }
    }
  }
}
