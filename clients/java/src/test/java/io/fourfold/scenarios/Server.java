package io.fourfold.scenarios;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** A real server process on loopback. */
final class Server implements AutoCloseable {
  private static final Pattern READY = Pattern.compile(" ready .*grpc=(\\S+)");

  private final Path data;
  private final List<String> flags;
  private String address = "127.0.0.1:0";
  private Process process;

  Server(Path data, String... flags) throws Exception {
    this.data = data;
    this.flags = List.of(flags);
    start();
  }

  String address() {
    return address;
  }

  /** Starts the server, on the same port if it ran before. */
  void start() throws Exception {
    List<String> command = new ArrayList<>(List.of(System.getenv("FOURFOLD_BIN"), "serve"));
    command.addAll(List.of("--data-dir", data.toString(), "--listen", address));
    command.addAll(flags);
    process = new ProcessBuilder(command).redirectOutput(ProcessBuilder.Redirect.DISCARD).start();
    BufferedReader log = process.errorReader(UTF_8);
    var ready = new CompletableFuture<String>();
    Background.run(() -> watch(log, ready));
    try {
      address = ready.get();
    } catch (InterruptedException timedOut) {
      kill();
      throw timedOut;
    }
  }

  /** Sends SIGKILL. */
  void kill() {
    process.destroyForcibly().onExit().join();
  }

  @Override
  public void close() {
    kill();
  }

  /** Reads the log to its end, so that the server never blocks on a full pipe. */
  private static void watch(BufferedReader log, CompletableFuture<String> ready)
      throws IOException {
    var lines = new StringBuilder();
    try (log) {
      for (String line = log.readLine(); line != null; line = log.readLine()) {
        Matcher match = READY.matcher(line);
        if (match.find()) {
          ready.complete(match.group(1));
        } else if (!ready.isDone()) {
          lines.append(line).append('\n');
        }
      }
    } finally {
      ready.completeExceptionally(new IOException("the server did not start:\n" + lines));
    }
  }
}
