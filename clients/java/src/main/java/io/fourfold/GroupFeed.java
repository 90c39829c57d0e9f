package io.fourfold;

import io.fourfold.v1.ReadGroupRequest;
import io.fourfold.v1.ReadGroupResponse;
import io.fourfold.v1.StreamServiceGrpc;
import java.time.Duration;

/**
 * A consumer's subscription to its group, which suits each call to the group's policy. One thread
 * reads and resumes it, and any may pause or close it.
 */
final class GroupFeed {
  private static final Duration DEFAULT_CLAIM_IDLE = Duration.ofSeconds(30);

  private final ConsumerSettings settings;
  private final Policies policies;
  private volatile Subscription<ReadGroupRequest, ReadGroupResponse> frames;
  private boolean started;
  private boolean closed;

  GroupFeed(Fourfold client, ConsumerSettings settings, Policies policies) {
    this.settings = settings;
    this.policies = policies;
    frames = new Subscription<>(client, StreamServiceGrpc.getReadGroupMethod(), this::request);
  }

  /** Waits for the first frame, which has no entries, so that a refusal is thrown here. */
  void start() {
    frames.next();
    started = true;
  }

  /** The next frame, or null once the feed is paused or closed. */
  ReadGroupResponse next() {
    return frames.next();
  }

  /** What the current call sent as {@code claim_idle}, or zero. */
  Duration claimIdle() {
    if (settings.claimIdle() != null) {
      return settings.claimIdle();
    }
    return policies.allHaveDeadlines() ? Duration.ZERO : DEFAULT_CLAIM_IDLE;
  }

  void pause() {
    frames.close();
  }

  synchronized void resume() {
    if (!closed) {
      frames = frames.reopened();
    }
  }

  synchronized void close() {
    closed = true;
    frames.close();
  }

  private ReadGroupRequest request() {
    policies.refresh();
    var request =
        ReadGroupRequest.newBuilder()
            .addAllKeys(settings.keys())
            .setGroup(settings.group())
            .setConsumer(settings.name())
            .setMinInFlight(Math.min(settings.concurrency(), settings.maxInFlight()))
            .setMaxInFlight(settings.maxInFlight())
            .setOnlyMovedCursors(true)
            .setResumes(started);
    if (!claimIdle().isZero()) {
      request.setClaimIdle(Durations.toProto(claimIdle()));
    }
    return request.build();
  }
}
