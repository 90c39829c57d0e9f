package io.fourfold;

/** Thrown by a handler whose entry can never succeed, to make it a dead letter at once. */
public final class FatalEntryException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  public FatalEntryException(String reason) {
    super(reason);
  }

  public FatalEntryException(String reason, Throwable cause) {
    super(reason, cause);
  }
}
