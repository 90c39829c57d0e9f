package io.fourfold.scenarios;

import static java.util.Map.entry;
import static org.junit.jupiter.api.Assertions.assertEquals;

import io.fourfold.Keys;
import java.util.Map;
import org.junit.jupiter.api.Test;

class KeysIT {
  @Test
  void keysHaveTheirSlotsInRedisCluster() {
    Map<String, Integer> slots =
        Map.ofEntries(
            entry("123456789", 12739),
            entry("foo", 12182),
            entry("{foo}bar", 12182),
            entry("a{foo}{b}", 12182),
            entry("}{foo}", 12182),
            entry("foo{}{bar}", 8363),
            entry("foo{{bar}}", 4015),
            entry("{foo", 13308),
            entry("", 0),
            entry("订单", 4529),
            entry("é{订单}", 4529));
    slots.forEach((key, slot) -> assertEquals(slot, Keys.slot(key), key));
  }
}
