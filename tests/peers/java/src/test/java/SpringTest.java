import static org.junit.jupiter.api.Assertions.assertEquals;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;
import org.springframework.data.domain.Range;
import org.springframework.data.geo.Circle;
import org.springframework.data.geo.Point;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.connection.stream.Consumer;
import org.springframework.data.redis.connection.stream.ReadOffset;
import org.springframework.data.redis.connection.stream.StreamOffset;
import org.springframework.data.redis.core.RedisTemplate;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.data.redis.stream.StreamMessageListenerContainer;

class SpringTest {
  /** Its keys, members and field names are Java's serialized objects. */
  @Test
  void aPlainTemplateGetsItsObjectsBack() {
    int port = Integer.parseInt(System.getenv("RESP_PORT"));
    var connections = new LettuceConnectionFactory("127.0.0.1", port);
    connections.start();
    var template = new RedisTemplate<Object, Object>();
    template.setConnectionFactory(connections);
    template.afterPropertiesSet();
    try {
      template.opsForValue().setBit("days", 7, true);
      assertEquals(true, template.opsForValue().getBit("days", 7));
      assertEquals(Set.of("days"), template.keys("days"));
      template.opsForValue().set(7L, "seven", Duration.ofHours(1));
      assertEquals(List.of("seven"), template.opsForValue().multiGet(List.of(7L)));

      template.opsForGeo().add("fleet", new Point(10, 20), 255L);
      var near = template.opsForGeo().radius("fleet", new Circle(new Point(10, 20), 100));
      assertEquals(255L, near.getContent().get(0).getContent().getName());

      template.opsForStream().add("orders", Map.of("kind", "paid"));
      var order = template.opsForStream().range("orders", Range.unbounded()).get(0);
      assertEquals("orders", order.getStream());
      assertEquals(Map.of("kind", "paid"), order.getValue());
    } finally {
      connections.destroy();
    }
  }

  @Test
  void aListenerContainerConsumesAGroup() throws InterruptedException {
    int port = Integer.parseInt(System.getenv("RESP_PORT"));
    var connections = new LettuceConnectionFactory("127.0.0.1", port);
    connections.start();
    var streams = new StringRedisTemplate(connections).opsForStream();
    streams.createGroup("spring", "workers");

    var handled = new LinkedBlockingQueue<String>();
    var container = StreamMessageListenerContainer.create(connections);
    container.receive(
        Consumer.from("workers", "c1"),
        StreamOffset.create("spring", ReadOffset.lastConsumed()),
        order -> {
          streams.acknowledge("workers", order);
          handled.add(order.getValue().get("number"));
        });
    container.start();
    try {
      for (var number : new String[] {"1", "2", "3"}) {
        streams.add("spring", Map.of("number", number));
        assertEquals(number, handled.poll(60, TimeUnit.SECONDS));
      }
      assertEquals(0, streams.pending("spring", "workers").getTotalPendingMessages());
      assertEquals(3, streams.info("spring").streamLength());
    } finally {
      container.stop();
      connections.destroy();
    }
  }
}
