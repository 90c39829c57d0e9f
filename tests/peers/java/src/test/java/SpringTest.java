import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.Map;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.connection.stream.Consumer;
import org.springframework.data.redis.connection.stream.ReadOffset;
import org.springframework.data.redis.connection.stream.StreamOffset;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.data.redis.stream.StreamMessageListenerContainer;

class SpringTest {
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
