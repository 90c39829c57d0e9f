package io.fourfold;

import java.time.Duration;

/** Checks of what callers pass in. */
final class Arguments {
  private Arguments() {}

  static void require(boolean valid, String message) {
    if (!valid) {
      throw new IllegalArgumentException(message);
    }
  }

  static void requirePositive(Duration time, String name) {
    require(time.compareTo(Duration.ZERO) > 0, name + " must be positive");
  }
}
