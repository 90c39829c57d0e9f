import { once } from "node:events";
import { connect, createServer, type AddressInfo, type Socket } from "node:net";
import type { TestContext } from "node:test";

/** A TCP proxy in front of a test's server, for the faults that a kill cannot make. */
export async function startProxy(t: TestContext, target: string) {
  const links = new Set<{ near: Socket; far: Socket }>();
  let muted = false;
  const listener = createServer((near) => {
    const far = connect(Number(target.split(":")[1]), "127.0.0.1");
    const link = { near, far };
    links.add(link);
    for (const socket of [near, far]) {
      socket.setNoDelay().on("error", () => undefined);
      socket.on("close", () => {
        links.delete(link);
        near.destroy();
        far.destroy();
      });
    }
    near.pipe(far);
    if (!muted) far.pipe(near);
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");

  const proxy = {
    address: `127.0.0.1:${(listener.address() as AddressInfo).port}`,
    /** Open connections still carry requests, but no replies. */
    muteOpen: () => links.forEach(({ near, far }) => far.unpipe(near)),
    /** The same for connections that are made from now on. */
    muteNew: () => void (muted = true),
    cut: () => links.forEach(({ near }) => near.destroy()),
  };
  t.after(() => {
    listener.close();
    proxy.cut();
  });
  return proxy;
}
