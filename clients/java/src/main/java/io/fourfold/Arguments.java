package io.fourfold;

/** Checks of what callers pass in. */
final class Arguments {
  private Arguments() {}

  static void require(boolean valid, String message) {
    if (!valid) {
      throw new IllegalArgumentException(message);
    }
  }
}
