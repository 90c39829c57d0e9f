package io.fourfold;

import io.fourfold.v1.Cursor;
import io.fourfold.v1.Entry;
import io.fourfold.v1.EntryBatch;
import io.fourfold.v1.ReadRequest;
import io.fourfold.v1.ReadResponse;
import io.fourfold.v1.StreamServiceGrpc;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashMap;
import java.util.Iterator;
import java.util.Map;
import java.util.NoSuchElementException;
import java.util.Spliterator;
import java.util.Spliterators;
import java.util.stream.Stream;
import java.util.stream.StreamSupport;

/**
 * Follows streams, and resumes after a break with nothing skipped or repeated. Iteration blocks,
 * and throws a {@link FourfoldException} for a failure that reconnecting cannot mend. It is for one
 * thread, but any may call {@link #close}.
 */
public final class StreamReader implements Iterable<StreamReader.Event>, AutoCloseable {
  /** What a reader meets: an {@link Item} or a {@link Gap}. */
  public sealed interface Event permits Item, Gap {
    /** The stream's key. */
    String key();
  }

  /** An entry of a stream. */
  public record Item(String key, Entry entry) implements Event {}

  /** Entries up to this ID were trimmed before the reader got to them. */
  public record Gap(String key, String trimmedThrough) implements Event {}

  private final ReadRequest.Builder resume;
  private final Subscription<ReadRequest, ReadResponse> frames;

  /** Where each key's cursor is in {@link #resume}. */
  private final Map<String, Integer> places = new HashMap<>();

  /** What is left of one frame. */
  private final Deque<Event> events = new ArrayDeque<>();

  private volatile boolean closed;

  StreamReader(Fourfold client, ReadRequest request) {
    resume = request.toBuilder().setOnlyMovedCursors(true);
    for (int place = 0; place < request.getStreamsCount(); place++) {
      places.put(request.getStreams(place).getKey(), place);
    }
    frames = new Subscription<>(client, StreamServiceGrpc.getReadMethod(), resume::build);
    // The first frame pins "$" down, so whatever the caller adds next is seen.
    readFrame();
  }

  /** Continues from where the last iterator stopped. */
  @Override
  public Iterator<Event> iterator() {
    return new Iterator<>() {
      private boolean promised;

      @Override
      public boolean hasNext() {
        promised = promised || fill();
        return promised;
      }

      @Override
      public Event next() {
        if (!hasNext()) {
          throw new NoSuchElementException("the reader has ended");
        }
        promised = false;
        return events.pop();
      }
    };
  }

  /** The same events as a stream. Closing it closes the reader. */
  public Stream<Event> stream() {
    int traits = Spliterator.ORDERED | Spliterator.NONNULL;
    return StreamSupport.stream(Spliterators.spliteratorUnknownSize(iterator(), traits), false)
        .onClose(this::close);
  }

  /** Ends the iteration, even while it is blocked. */
  @Override
  public void close() {
    closed = true;
    frames.close();
  }

  private boolean fill() {
    while (!closed && events.isEmpty()) {
      if (!readFrame()) {
        return false;
      }
    }
    return !closed;
  }

  private boolean readFrame() {
    ReadResponse frame = frames.next();
    if (frame == null) {
      return false;
    }
    long entries = 0;
    for (EntryBatch batch : frame.getBatchesList()) {
      if (!batch.getTrimmedThrough().isEmpty()) {
        events.add(new Gap(batch.getKey(), batch.getTrimmedThrough()));
      }
      batch.getEntriesList().forEach(entry -> events.add(new Item(batch.getKey(), entry)));
      entries += batch.getEntriesCount();
    }
    for (Cursor moved : frame.getCursorsList()) {
      resume.setStreams(places.get(moved.getKey()), moved);
    }
    if (resume.getLimit() != 0) {
      resume.setLimit(resume.getLimit() - entries);
      // To the server, a limit of zero would mean none.
      if (resume.getLimit() == 0) {
        frames.close();
      }
    }
    return true;
  }
}
