import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.redisson.Redisson;
import org.redisson.api.GeoUnit;
import org.redisson.api.RScript;
import org.redisson.api.RedissonClient;
import org.redisson.api.geo.GeoSearchArgs;
import org.redisson.client.RedisException;
import org.redisson.config.Config;

@Timeout(value = 30, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
class RedissonTest {
  private static RedissonClient redisson;

  @BeforeAll
  static void connect() {
    var config = new Config();
    config.useSingleServer().setAddress("redis://127.0.0.1:" + System.getenv("RESP_PORT"));
    redisson = Redisson.create(config);
  }

  @AfterAll
  static void disconnect() {
    redisson.shutdown();
  }

  @Test
  void aScriptFailsAtOnce() {
    var lock = assertThrows(RedisException.class, () -> redisson.getLock("lock").tryLock());
    assertTrue(lock.getMessage().contains("scripts are not offered"));
    for (var mode : RScript.Mode.values()) {
      assertThrows(
          RedisException.class,
          () -> redisson.getScript().eval(mode, "return 1", RScript.ReturnType.INTEGER));
    }
  }

  @Test
  void membersInItsBinaryCodecComeBack() {
    var cars = redisson.<Long>getGeo("redisson:cars");
    cars.add(10, 20, 4_000_000_000L);
    var near = GeoSearchArgs.from(10, 20).radius(1, GeoUnit.KILOMETERS);
    assertEquals(List.of(4_000_000_000L), cars.search(near));
    assertEquals(1, redisson.getAtomicLong("redisson:count").incrementAndGet());
  }
}
