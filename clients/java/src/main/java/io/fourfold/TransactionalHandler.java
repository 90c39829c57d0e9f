package io.fourfold;

/** A {@link Handler} that can attach commands to its acknowledgement. */
@FunctionalInterface
public interface TransactionalHandler {
  /** As {@link Handler#handle}. What it attaches is sent only if it returns in time. */
  void handle(Delivery delivery, Transaction transaction) throws Exception;
}
