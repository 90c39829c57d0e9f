package io.fourfold;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import java.time.Duration;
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

/** The entries that a consumer holds, each of them queued, running, committing or being settled. */
final class HeldEntries {
  private record Ref(String key, String id) {
    static Ref of(Delivery delivery) {
      return new Ref(delivery.key(), delivery.id());
    }
  }

  private record Queued(Delivery delivery, long since) {}

  private record Running(Delivery delivery, long since, Thread thread) {}

  /** How a handler's run ended, and so what the caller of {@link #finish} does next. */
  enum Ending {
    /** The entry joins the next batch of acknowledgements. */
    ACK,
    /** The caller sends the transaction, and then calls {@link #committed}. */
    COMMIT,
    /** The caller nacks the entry, and then calls {@link #nacked}. */
    NACK
  }

  /**
   * A transaction on its way. If its entry was lost, the next delivery can overtake the refusal.
   */
  private static final class Committing {
    private final Delivery delivery;
    private Delivery redelivery;

    Committing(Delivery delivery) {
      this.delivery = delivery;
    }
  }

  private final long capacity;
  private final Map<Ref, Queued> queued = new LinkedHashMap<>();
  private final Map<Ref, Running> running = new HashMap<>();
  private final Map<Ref, Committing> committing = new HashMap<>();
  private final Map<Ref, Delivery> succeeded = new LinkedHashMap<>();

  /** The threads whose handlers ran too long and have yet to return, and since when. */
  private final Map<Thread, Long> abandoned = new HashMap<>();

  /** The nacks and commits that have yet to end. */
  private int settling;

  private long finishes;
  private long lastFinish = System.nanoTime();
  private boolean stopping;

  HeldEntries(long capacity) {
    this.capacity = capacity;
  }

  /** Queues an entry, unless it is one that the server sent again while it is being dealt with. */
  synchronized void offer(Delivery delivery) {
    Ref ref = Ref.of(delivery);
    if (committing.containsKey(ref)) {
      committing.get(ref).redelivery = delivery;
    } else if (!running.containsKey(ref) && !succeeded.containsKey(ref)) {
      queued.put(ref, new Queued(delivery, System.nanoTime()));
      notifyAll();
    }
  }

  /** The server bounds what we hold, but replaces entries that others claim while we queue them. */
  synchronized void awaitRoom() {
    await(() -> stopping || queued.size() + succeeded.size() < capacity);
  }

  /** Waits for an entry for this thread to run. Returns null once the consumer is stopping. */
  synchronized Delivery takeToRun() {
    await(() -> stopping || !queued.isEmpty());
    if (stopping) {
      return null;
    }
    Ref first = queued.keySet().iterator().next();
    Delivery delivery = queued.remove(first).delivery();
    running.put(first, new Running(delivery, System.nanoTime(), Thread.currentThread()));
    notifyAll();
    return delivery;
  }

  /**
   * Ends this thread's run of an entry. Returns false if it was abandoned, and nothing is left to
   * do. An entry to nack is forgotten first, as its next delivery can overtake the reply.
   */
  synchronized boolean finish(Delivery delivery, Ending ending) {
    notifyAll();
    if (abandoned.remove(Thread.currentThread()) != null) {
      return false;
    }
    finishes++;
    lastFinish = System.nanoTime();
    running.remove(Ref.of(delivery));
    if (ending == Ending.ACK) {
      succeeded.put(Ref.of(delivery), delivery);
    } else {
      settling++;
    }
    if (ending == Ending.COMMIT) {
      committing.put(Ref.of(delivery), new Committing(delivery));
    }
    return true;
  }

  /** Forgets an entry whose commit is over. This comes before any nack, as in {@link #finish}. */
  synchronized void release(Delivery delivery) {
    Committing commit = committing.get(Ref.of(delivery));
    // After an earlier release, another thread may be committing the next delivery.
    if (commit != null && commit.delivery == delivery) {
      committing.remove(Ref.of(delivery));
    }
  }

  /** The entry's latest delivery during its commit, or null. */
  synchronized Delivery redelivery(Delivery delivery) {
    return committing.get(Ref.of(delivery)).redelivery;
  }

  /** Forgets an entry that is lost, unless it has come again since the delivery {@code stale}. */
  synchronized void requeueIfBack(Delivery delivery, Delivery stale) {
    Delivery redelivery = committing.remove(Ref.of(delivery)).redelivery;
    if (redelivery != stale) {
      offer(redelivery);
    }
  }

  synchronized void committed(Delivery delivery) {
    release(delivery);
    settling--;
    notifyAll();
  }

  /**
   * Interrupts the handlers that have run for this long, and returns their entries. The caller must
   * nack each, and then call {@link #nacked}.
   */
  synchronized List<Delivery> abandonAfter(Duration limit) {
    List<Running> overdue =
        running.values().stream().filter(run -> hasPassed(limit, run.since())).toList();
    for (Running run : overdue) {
      running.remove(Ref.of(run.delivery()));
      abandoned.put(run.thread(), System.nanoTime());
      settling++;
      // Under the lock, so that it cannot reach the thread's next entry.
      run.thread().interrupt();
    }
    return overdue.stream().map(Running::delivery).toList();
  }

  synchronized void nacked(int entries) {
    settling -= entries;
    notifyAll();
  }

  /** How many handlers have ignored an interrupt for this long. */
  synchronized long abandonedFor(Duration time) {
    return abandoned.values().stream().filter(since -> hasPassed(time, since)).count();
  }

  /** Waits until not all of the handlers are abandoned. Returns false if the consumer stops. */
  synchronized boolean awaitFreeHandler(int handlers) {
    await(() -> stopping || abandoned.size() < handlers);
    return !stopping;
  }

  synchronized long finishes() {
    return finishes;
  }

  synchronized boolean noneFinishedFor(Duration time) {
    return hasPassed(time, lastFinish);
  }

  /** Waits for entries to acknowledge. Returns none once no more can come. */
  synchronized List<Delivery> awaitSucceeded() {
    await(() -> !succeeded.isEmpty() || (stopping && running.isEmpty()));
    return List.copyOf(succeeded.values());
  }

  /** Forgets entries once their acknowledgement has been made, or has failed for good. */
  synchronized void forget(Collection<Delivery> deliveries) {
    deliveries.forEach(delivery -> succeeded.remove(Ref.of(delivery)));
    notifyAll();
  }

  /** Waits until every entry that was started has been acknowledged or nacked. */
  synchronized void awaitSettled() {
    await(() -> running.isEmpty() && succeeded.isEmpty() && settling == 0);
  }

  /** The entries of a stream that are queued, running or committing. */
  synchronized List<Delivery> unfinished(String key) {
    return Stream.of(
            committing.values().stream().map(commit -> commit.delivery),
            running.values().stream().map(Running::delivery),
            queued.values().stream().map(Queued::delivery))
        .flatMap(deliveries -> deliveries)
        .filter(delivery -> delivery.key().equals(key))
        .toList();
  }

  /** Unqueues those of {@code asked} that were taken away, unless they have come back since. */
  synchronized void dropLost(List<Delivery> asked, Collection<String> lostIds) {
    Set<String> lost = new HashSet<>(lostIds);
    for (Delivery delivery : asked) {
      Queued entry = queued.get(Ref.of(delivery));
      if (entry != null && entry.delivery() == delivery && lost.contains(delivery.id())) {
        queued.remove(Ref.of(delivery));
      }
    }
    notifyAll();
  }

  /** Unqueues the entries that have waited at least this long. */
  synchronized List<Delivery> takeUnstarted(Duration wait) {
    List<Delivery> taken = new ArrayList<>();
    for (Queued entry : List.copyOf(queued.values())) {
      if (hasPassed(wait, entry.since())) {
        queued.remove(Ref.of(entry.delivery()));
        taken.add(entry.delivery());
        notifyAll();
      }
    }
    return taken;
  }

  synchronized void stop() {
    stopping = true;
    notifyAll();
  }

  synchronized boolean isStopping() {
    return stopping;
  }

  private static boolean hasPassed(Duration time, long since) {
    return System.nanoTime() - since >= NANOSECONDS.convert(time);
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
