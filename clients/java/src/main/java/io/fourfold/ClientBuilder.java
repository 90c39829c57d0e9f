package io.fourfold;

import static java.util.concurrent.TimeUnit.SECONDS;

import io.grpc.Attributes;
import io.grpc.ChannelCredentials;
import io.grpc.InsecureChannelCredentials;
import io.grpc.Metadata;
import io.grpc.TlsChannelCredentials;
import io.grpc.netty.shaded.io.grpc.netty.NettyChannelBuilder;
import io.grpc.stub.MetadataUtils;
import java.io.IOException;
import java.net.SocketAddress;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.function.Function;

/** The settings of a {@link Fourfold} client. */
public final class ClientBuilder {
  private static final Metadata.Key<String> AUTHORIZATION =
      Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER);
  private static final Metadata.Key<String> READ =
      Metadata.Key.of("fourfold-read", Metadata.ASCII_STRING_MARSHALLER);

  private final List<String> addresses;
  private TlsChannelCredentials.Builder tls;
  private String token;
  private boolean localReads;
  private boolean pipelining;
  private boolean directRouting = true;
  private Duration retryBudget = Duration.ofSeconds(60);
  private Duration heartbeatTimeout = Duration.ofSeconds(25);

  ClientBuilder(List<String> addresses) {
    Arguments.require(!addresses.isEmpty(), "give at least one address");
    this.addresses = addresses;
  }

  /** Uses TLS, trusting the JVM's certificate authorities. */
  public ClientBuilder tls() {
    if (tls == null) {
      tls = TlsChannelCredentials.newBuilder();
    }
    return this;
  }

  /** Uses TLS, trusting only the authorities in this PEM file. */
  public ClientBuilder tls(Path authorities) throws IOException {
    tls().tls.trustManager(authorities.toFile());
    return this;
  }

  /** Uses TLS, and presents this PEM certificate chain with its PKCS #8 key. */
  public ClientBuilder clientCertificate(Path chain, Path key) throws IOException {
    tls().tls.keyManager(chain.toFile(), key.toFile());
    return this;
  }

  /** Sends this bearer token with every call. */
  public ClientBuilder token(String bearerToken) {
    Arguments.require(bearerToken.matches("[!-~]+"), "a token is printable ASCII with no spaces");
    token = bearerToken;
    return this;
  }

  /** In a cluster, reads may then be stale but need no majority. */
  public ClientBuilder localReads(boolean local) {
    localReads = local;
    return this;
  }

  /**
   * Sends the data services' small unary calls over one stream, which is much faster for many
   * concurrent callers. It is off unless set, since a mesh's rules then see only that stream.
   */
  public ClientBuilder pipelining(boolean pipelined) {
    pipelining = pipelined;
    return this;
  }

  /**
   * In a split cluster, a call goes to the leader of its key's partition if that node can be
   * reached. It is on unless set. With it off, every call goes to the given addresses.
   */
  public ClientBuilder directRouting(boolean direct) {
    directRouting = direct;
    return this;
  }

  /** How long a call is retried after its first failure: 60 s unless set, and zero for never. */
  public ClientBuilder retryBudget(Duration budget) {
    Arguments.require(!budget.isNegative(), "retryBudget must not be negative");
    retryBudget = budget;
    return this;
  }

  /**
   * How long a reader or consumer waits for a frame before it reconnects: 25 s unless set. The
   * server sends one at least every 10 s.
   */
  public ClientBuilder heartbeatTimeout(Duration timeout) {
    Arguments.requirePositive(timeout, "heartbeatTimeout");
    heartbeatTimeout = timeout;
    return this;
  }

  /** Makes the client. Its first call connects. */
  public Fourfold connect() {
    ChannelCredentials credentials =
        tls == null ? InsecureChannelCredentials.create() : tls.build();
    // Taken now, since the builder may change before a node is dialed.
    Metadata headers = headers();
    Function<String, Connection.Dialer> dialers = address -> dialer(address, credentials, headers);
    var nodes = new Nodes(addresses.stream().map(dialers).toList(), pipelining);
    var router = new Router(nodes, dialers, pipelining, directRouting);
    return new Fourfold(nodes, router, retryBudget, heartbeatTimeout);
  }

  private Metadata headers() {
    Metadata headers = new Metadata();
    if (token != null) {
      headers.put(AUTHORIZATION, "Bearer " + token);
    }
    if (localReads) {
      headers.put(READ, "local");
    }
    return headers;
  }

  private static Connection.Dialer dialer(
      String address, ChannelCredentials credentials, Metadata headers) {
    NettyChannelBuilder builder =
        NettyChannelBuilder.forTarget(address, credentials)
            // For calls that outlive a GOAWAY, whose connection can carry no more probes.
            .keepAliveTime(30, SECONDS)
            .keepAliveTimeout(10, SECONDS);
    builder.intercept(MetadataUtils.newAttachHeadersInterceptor(headers));
    return onDial -> builder.localSocketPicker(announcing(onDial)).build();
  }

  /** Leaves the local address to the system. This is gRPC's last hook before a socket connects. */
  private static NettyChannelBuilder.LocalSocketPicker announcing(Runnable onDial) {
    return new NettyChannelBuilder.LocalSocketPicker() {
      @Override
      public SocketAddress createSocketAddress(SocketAddress remote, Attributes attributes) {
        onDial.run();
        return null;
      }
    };
  }
}
