package io.fourfold;

import java.time.Duration;

/** Converts between Java's durations and protobuf's. */
final class Durations {
  private Durations() {}

  static com.google.protobuf.Duration toProto(Duration time) {
    return com.google.protobuf.Duration.newBuilder()
        .setSeconds(time.getSeconds())
        .setNanos(time.getNano())
        .build();
  }

  static Duration fromProto(com.google.protobuf.Duration time) {
    return Duration.ofSeconds(time.getSeconds(), time.getNanos());
  }
}
