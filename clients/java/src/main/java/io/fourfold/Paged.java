package io.fourfold;

import io.grpc.StatusRuntimeException;
import java.util.Collections;
import java.util.Iterator;
import java.util.List;
import java.util.NoSuchElementException;
import java.util.Spliterator;
import java.util.Spliterators;
import java.util.function.BiFunction;
import java.util.function.Function;
import java.util.stream.Stream;
import java.util.stream.StreamSupport;

/**
 * The items of a paged call. Each iteration starts from the first page, fetches a page only when it
 * needs one, and throws a {@link FourfoldException} if that fails.
 */
public final class Paged<T> implements Iterable<T> {
  private final Iterable<T> items;

  /** {@code following} gives the request for the page after a reply, or null after the last. */
  <Q, R> Paged(
      Q first, Function<Q, R> call, Function<R, List<T>> itemsOf, BiFunction<Q, R, Q> following) {
    items =
        () ->
            new Iterator<>() {
              private Q request = first;
              private Iterator<T> page = Collections.emptyIterator();

              @Override
              public boolean hasNext() {
                // A scan's page can be empty and yet not the last.
                while (!page.hasNext() && request != null) {
                  R reply = fetch(call, request);
                  page = itemsOf.apply(reply).iterator();
                  request = following.apply(request, reply);
                }
                return page.hasNext();
              }

              @Override
              public T next() {
                if (!hasNext()) {
                  throw new NoSuchElementException("the last page has ended");
                }
                return page.next();
              }
            };
  }

  @Override
  public Iterator<T> iterator() {
    return items.iterator();
  }

  /** The same items as a stream. */
  public Stream<T> stream() {
    int traits = Spliterator.ORDERED | Spliterator.NONNULL;
    return StreamSupport.stream(Spliterators.spliteratorUnknownSize(iterator(), traits), false);
  }

  private static <Q, R> R fetch(Function<Q, R> call, Q request) {
    try {
      return call.apply(request);
    } catch (StatusRuntimeException thrown) {
      throw FourfoldException.from(thrown);
    }
  }
}
