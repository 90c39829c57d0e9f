package io.fourfold.scenarios;

import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;

/** Runs blocking work beside a test. */
final class Background {
  /** Work that may throw. */
  interface Task {
    void run() throws Exception;
  }

  private Background() {}

  static Future<Void> run(Task task) {
    var future =
        new FutureTask<Void>(
            () -> {
              task.run();
              return null;
            });
    Thread thread = new Thread(future);
    thread.setDaemon(true);
    thread.start();
    return future;
  }
}
