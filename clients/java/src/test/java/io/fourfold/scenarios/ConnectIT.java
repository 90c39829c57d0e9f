package io.fourfold.scenarios;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.fourfold.ClientBuilder;
import io.fourfold.Fourfold;
import io.fourfold.FourfoldException;
import io.fourfold.Producer;
import io.fourfold.StreamReader;
import io.fourfold.v1.StreamServiceLengthRequest;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import java.nio.file.Path;
import java.time.Duration;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class ConnectIT extends Scenario {
  private static final Path FIXTURES = Path.of(System.getenv("FOURFOLD_FIXTURES"));
  private static final StreamServiceLengthRequest LENGTH =
      StreamServiceLengthRequest.newBuilder().setKey(KEY).build();

  @Test
  void retriesEndWithTheBudget() {
    server.kill();
    var builder = Fourfold.builder(server.address()).retryBudget(Duration.ofMillis(200));
    try (Fourfold hasty = builder.connect()) {
      assertEquals(Status.Code.UNAVAILABLE, failureOf(hasty).code());
      assertEquals("", assertThrows(FourfoldException.class, () -> hasty.read(KEY, "0")).reason());
    }
  }

  @Test
  void tlsNeedsTheRightTokenAndAuthority(@TempDir Path data) throws Exception {
    String[] flags = {
      "--tls-cert", FIXTURES + "/server.pem",
      "--tls-key", FIXTURES + "/server.key",
      "--tokens", FIXTURES + "/tokens"
    };
    Path authority = FIXTURES.resolve("ca.pem");
    try (Server secure = new Server(data, flags)) {
      ClientBuilder trusting = Fourfold.builder(secure.address()).tls(authority);
      ClientBuilder doubting = Fourfold.builder(secure.address()).tls().retryBudget(Duration.ZERO);
      try (Fourfold right = trusting.token("secret").connect();
          Fourfold wrong = trusting.token("guess").connect();
          Fourfold stranger = doubting.token("secret").connect();
          StreamReader reader = right.read(KEY, "$");
          Producer producer = right.producer()) {
        assertEquals(producer.send(KEY, number(1)).get(), take(reader, 1).get(0).getId());
        assertEquals(Status.Code.UNAUTHENTICATED, failureOf(wrong).code());
        assertEquals("UNAUTHENTICATED", failureOf(wrong).reason());
        assertEquals(Status.Code.UNAVAILABLE, failureOf(stranger).code());
      }
    }
  }

  private static FourfoldException failureOf(Fourfold caller) {
    return FourfoldException.from(
        assertThrows(StatusRuntimeException.class, () -> caller.stream().length(LENGTH)));
  }
}
