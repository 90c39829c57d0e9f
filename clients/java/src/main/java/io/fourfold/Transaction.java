package io.fourfold;

import io.fourfold.v1.Command;
import io.fourfold.v1.Condition;
import io.fourfold.v1.Field;
import io.fourfold.v1.NewEntry;
import io.fourfold.v1.StreamServiceAddRequest;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;

/**
 * Commands that take effect together with an entry's acknowledgement, and so exactly once. Threads
 * may share it. Its methods throw {@link IllegalStateException} once the handler has returned.
 */
public final class Transaction {
  private final List<Condition> conditions = new ArrayList<>();
  private final List<Command> commands = new ArrayList<>();
  private boolean closed;

  Transaction() {}

  /** Appends an entry to the stream {@code key}. */
  public Transaction append(String key, Field... fields) {
    var entry = NewEntry.newBuilder().addAllFields(List.of(fields));
    var request = StreamServiceAddRequest.newBuilder().setKey(key).addEntries(entry);
    return attach(Command.newBuilder().setStreamAdd(request).build());
  }

  /** Adds any command that {@code Transact} takes. */
  public synchronized Transaction attach(Command command) {
    checkOpen();
    commands.add(Objects.requireNonNull(command, "command"));
    return this;
  }

  /** Adds a condition. If it is false, no command runs and the entry fails. */
  public synchronized Transaction require(Condition condition) {
    checkOpen();
    conditions.add(Objects.requireNonNull(condition, "condition"));
    return this;
  }

  /** Makes the lists safe to read with no lock. */
  synchronized void close() {
    closed = true;
  }

  boolean isEmpty() {
    return conditions.isEmpty() && commands.isEmpty();
  }

  List<Condition> conditions() {
    return conditions;
  }

  List<Command> commands() {
    return commands;
  }

  private void checkOpen() {
    if (closed) {
      throw new IllegalStateException("the transaction's handler has returned");
    }
  }
}
