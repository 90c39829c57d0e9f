package io.fourfold.scenarios;

import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import java.util.logging.Handler;
import java.util.logging.LogRecord;
import java.util.logging.Logger;

/** Collects what the client logs, until it is closed. */
final class Logs extends Handler implements AutoCloseable {
  private final Logger logger = Logger.getLogger("io.fourfold");
  private final BlockingQueue<String> messages = new ArrayBlockingQueue<>(1_000);

  Logs() {
    logger.addHandler(this);
  }

  /** Waits for the next message that has this text, and passes over the others. */
  String await(String text) throws InterruptedException {
    String message = messages.take();
    while (!message.contains(text)) {
      message = messages.take();
    }
    return message;
  }

  boolean isEmpty() {
    return messages.isEmpty();
  }

  @Override
  public void publish(LogRecord record) {
    messages.add(record.getMessage());
  }

  @Override
  public void flush() {}

  @Override
  public void close() {
    logger.removeHandler(this);
  }
}
