import assert from "node:assert/strict";
import { spawn, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { TestContext } from "node:test";
import { connect, type Client, type ConnectOptions } from "fourfold";
import { recorder } from "./support.js";

export function environment(name: string): string {
  const value = process.env[name];
  assert.ok(value, `${name} is not set`);
  return value;
}

/** A real server on loopback, which lives as long as one test. */
export class Server {
  address = "127.0.0.1:0";
  #process: ChildProcess | undefined;

  private constructor(private readonly flags: string[]) {}

  static async start(t: TestContext, ...flags: string[]): Promise<Server> {
    const directory = await mkdtemp(join(tmpdir(), "fourfold-"));
    const server = new Server(["--data-dir", directory, ...flags]);
    t.after(async () => {
      await server.kill();
      await rm(directory, { recursive: true });
    });
    await server.restart();
    return server;
  }

  async restart(): Promise<void> {
    const flags = ["serve", "--listen", this.address, ...this.flags];
    const child = spawn(environment("FOURFOLD_BIN"), flags, {
      stdio: ["ignore", "ignore", "pipe"],
    });
    this.#process = child;
    this.address = await new Promise((resolve, reject) => {
      const log: string[] = [];
      createInterface(child.stderr).on("line", (line) => {
        log.push(line);
        const address = / ready .*grpc=(\S+)/.exec(line)?.[1];
        if (address) resolve(address);
      });
      child.on("error", reject);
      child.on("close", () => reject(new Error(`the server exited: ${log.join("\n")}`)));
    });
  }

  async kill(): Promise<void> {
    if (this.#process?.kill("SIGKILL")) await once(this.#process, "exit");
    this.#process = undefined;
  }
}

export function clientOf(t: TestContext, address: string | string[], options?: ConnectOptions) {
  const client = connect(address, { logger: recorder().logger, ...options });
  t.after(() => client.close());
  return client;
}

export async function start(t: TestContext): Promise<{ server: Server; client: Client }> {
  const server = await Server.start(t);
  return { server, client: clientOf(t, server.address) };
}
