import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import java.util.Map;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import redis.clients.jedis.DefaultJedisClientConfig;
import redis.clients.jedis.GeoCoordinate;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.Jedis;
import redis.clients.jedis.RedisProtocol;
import redis.clients.jedis.StreamEntryID;
import redis.clients.jedis.args.BitOP;
import redis.clients.jedis.args.GeoUnit;
import redis.clients.jedis.params.XReadGroupParams;

class JedisTest {
  private static Jedis connect(RedisProtocol protocol) {
    var address = new HostAndPort("127.0.0.1", Integer.parseInt(System.getenv("RESP_PORT")));
    var config = DefaultJedisClientConfig.builder().protocol(protocol).timeoutMillis(60_000);
    var jedis = new Jedis(address, config.build());
    jedis.flushAll();
    return jedis;
  }

  @ParameterizedTest
  @EnumSource(RedisProtocol.class)
  void countsAndFinds(RedisProtocol protocol) {
    try (var jedis = connect(protocol)) {
      var transaction = jedis.multi();
      transaction.setbit("mon", 7, true);
      transaction.bitop(BitOP.OR, "week", "mon", "tue");
      transaction.pfadd("uv", "ann", "bo");
      assertEquals(List.of(false, 1L, 1L), transaction.exec());
      assertEquals(1, jedis.bitcount("week"));
      assertEquals(2, jedis.pfcount("uv"));

      jedis.geoadd("cars", 116.03, 39.03, "33");
      var found = jedis.geosearch("cars", new GeoCoordinate(116.05, 39.03), 5, GeoUnit.KM);
      assertEquals("33", found.get(0).getMemberByString());
      assertEquals(116.03, jedis.geopos("cars", "33").get(0).getLongitude(), 1e-5);
    }
  }

  @ParameterizedTest
  @EnumSource(RedisProtocol.class)
  void worksThroughOrders(RedisProtocol protocol) {
    try (var jedis = connect(protocol)) {
      jedis.xgroupCreate("orders", "workers", StreamEntryID.XGROUP_LAST_ENTRY, true);
      var id = jedis.xadd("orders", StreamEntryID.NEW_ENTRY, Map.of("type", "已付"));
      var unread = Map.of("orders", StreamEntryID.XREADGROUP_UNDELIVERED_ENTRY);
      var read = jedis.xreadGroup("workers", "c1", new XReadGroupParams().block(0), unread);
      assertEquals(Map.of("type", "已付"), read.get(0).getValue().get(0).getFields());
      assertEquals(Map.of("c1", 1L), jedis.xpending("orders", "workers").getConsumerMessageCount());
      assertEquals(id, jedis.xinfoStream("orders").getLastGeneratedId());
      assertEquals(1, jedis.xinfoStreamFull("orders").getGroups().get(0).getPelCount());
      assertEquals(1, jedis.xack("orders", "workers", id));
    }
  }
}
