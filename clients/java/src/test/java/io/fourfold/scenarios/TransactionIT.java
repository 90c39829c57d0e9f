package io.fourfold.scenarios;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.fourfold.GroupConsumer;
import io.fourfold.Transaction;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;

/** The shared scenarios cover what a transaction does. This is about its misuse. */
class TransactionIT extends Scenario {
  @Test
  void nothingCanBeAttachedAfterTheHandler() throws Exception {
    add(1, 1);
    var kept = new CompletableFuture<Transaction>();
    GroupConsumer consumer =
        client
            .consumer(KEY, GROUP)
            .createGroup()
            .startTransactional(
                (delivery, transaction) -> kept.complete(transaction.append("out", number(0))));
    Transaction transaction = kept.get();
    consumer.close();
    assertEquals(upTo(1), numbers(stored("out")));
    assertThrows(IllegalStateException.class, () -> transaction.append("out", number(1)));
  }
}
