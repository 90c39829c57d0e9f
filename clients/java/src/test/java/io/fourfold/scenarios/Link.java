package io.fourfold.scenarios;

import java.io.IOException;
import java.io.InputStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/** A TCP proxy to a test's server, which can lose replies and break connections. */
final class Link implements AutoCloseable {
  private final InetAddress loopback = InetAddress.getByName("127.0.0.1");
  private final ServerSocket listener = new ServerSocket(0, 50, loopback);
  private final Set<Socket> sockets = ConcurrentHashMap.newKeySet();
  private final Set<Socket> muted = ConcurrentHashMap.newKeySet();

  Link(Server server) throws IOException {
    int port = Integer.parseInt(server.address().split(":")[1]);
    Background.run(
        () -> {
          while (true) {
            Socket client = listener.accept();
            Socket upstream = new Socket(loopback, port);
            sockets.add(client);
            Background.run(() -> copy(client, upstream));
            Background.run(() -> copy(upstream, client));
          }
        });
  }

  String address() {
    return "127.0.0.1:" + listener.getLocalPort();
  }

  /** The connections that are open now go on carrying requests, but no replies. */
  void mute() {
    muted.addAll(sockets);
  }

  void cut() throws IOException {
    for (Socket socket : List.copyOf(sockets)) {
      socket.close();
    }
  }

  @Override
  public void close() throws IOException {
    listener.close();
    cut();
  }

  private void copy(Socket from, Socket to) throws IOException {
    try (from;
        to) {
      to.setTcpNoDelay(true);
      byte[] buffer = new byte[8192];
      InputStream in = from.getInputStream();
      for (int count = in.read(buffer); count >= 0; count = in.read(buffer)) {
        if (!muted.contains(to)) {
          to.getOutputStream().write(buffer, 0, count);
        }
      }
    }
  }
}
