import { connect } from "node:net";
import { onAbort } from "./abort.js";

/**
 * Resolves if "host:port" takes a TCP connection before the signal aborts. grpc-js cannot give up a
 * dial, so one to a host that drops packets would keep the process alive for minutes.
 */
export function reach(address: string, signal: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    const colon = address.lastIndexOf(":");
    const host = address.slice(0, colon).replace(/^\[(.*)\]$/, "$1");
    const socket = connect({ host, port: Number(address.slice(colon + 1)) });
    const stopListening = onAbort(signal, () => socket.destroy(signal.reason as Error));
    socket.on("close", stopListening);
    socket.on("error", reject);
    socket.on("connect", () => {
      socket.destroy();
      resolve();
    });
  });
}
