// The refusals here are hard to get from a real server on demand, so a scripted one gives them.
import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";
import { promisify } from "node:util";
import { fromBinary } from "@bufbuild/protobuf";
import { BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import * as grpc from "@grpc/grpc-js";
import { BatchService, BitmapService, Code, StreamService, type ConnectOptions } from "fourfold";
import { clientOf, Server, start } from "./server.js";
import { latch, LIMIT, pending } from "./support.js";

type Failure = Partial<grpc.StatusObject>;

const same = (bytes: Buffer) => bytes;

function failure(code: Code, reason: string, domain = "fourfold"): Failure {
  const field = (number: number, ...value: (string | Uint8Array)[]) =>
    new BinaryWriter()
      .tag(number, WireType.LengthDelimited)
      .bytes(Buffer.concat(value.map((part) => Buffer.from(part))))
      .finish();
  const typeUrl = field(1, "type.googleapis.com/google.rpc.ErrorInfo");
  const status = field(3, typeUrl, field(2, field(1, reason), field(2, domain)));
  const metadata = new grpc.Metadata();
  metadata.set("grpc-status-details-bin", Buffer.from(status));
  return { code, details: "refused", metadata };
}

/** Gives each failure in turn and then empty replies, and records every request's ID. */
async function scripted(t: TestContext, failures: Failure[]) {
  const requestIds: unknown[] = [];
  const server = new grpc.Server();
  for (const { name, input, parent } of [...BitmapService.methods, ...BatchService.methods]) {
    const handle: grpc.handleUnaryCall<Buffer, Buffer> = ({ request }, reply) => {
      const message = fromBinary(input, request);
      requestIds.push("requestId" in message && message.requestId);
      reply(failures.shift() ?? null, Buffer.alloc(0));
    };
    server.register(`/${parent.typeName}/${name}`, handle, same, same, "unary");
  }
  const { bitmap, batch } = clientOf(t, await listen(t, server));
  return { bitmap, batch, requestIds };
}

/** A node that has lost its cluster. It notes each call's method and "fourfold-read" header. */
async function minority(t: TestContext) {
  const calls: string[] = [];
  const server = new grpc.Server();
  for (const { name, parent } of [...BitmapService.methods, ...StreamService.methods]) {
    const handle: grpc.handleUnaryCall<Buffer, Buffer> = ({ metadata }, reply) => {
      calls.push([name, ...metadata.get("fourfold-read")].join(" "));
      reply(failure(Code.UNAVAILABLE, "NO_QUORUM"));
    };
    server.register(`/${parent.typeName}/${name}`, handle, same, same, "unary");
  }
  return { address: await listen(t, server), calls };
}

async function listen(t: TestContext, server: grpc.Server): Promise<string> {
  t.after(() => server.forceShutdown());
  const bind = promisify(server.bindAsync.bind(server));
  return `127.0.0.1:${await bind("127.0.0.1:0", grpc.ServerCredentials.createInsecure())}`;
}

test("every part passes over a node with no majority and a dead one", LIMIT, async (t) => {
  const [{ server, client }, lost, dead] = await Promise.all([
    start(t),
    minority(t),
    Server.start(t),
  ]);
  await dead.kill();
  const fresh = (options?: ConnectOptions) =>
    clientOf(t, [lost.address, dead.address, server.address], options);

  await fresh().bitmap.setBit({ key: "b", offset: 7n, value: true });
  const exported = await fresh({ localReads: true }).bitmap.export({ key: "b" }).next();
  assert.deepEqual(exported.value?.data, Uint8Array.of(1));

  const id = await fresh().producer().send("s", { n: "0" });
  const request = { streams: [{ key: "s", after: "0" }] };
  const { value } = await fresh({ localReads: true }).read(request).next();
  assert.equal(value?.type === "entry" && value.entry.id, id);

  await client.stream.createGroup({ key: "s", group: "g", start: "0" });
  const stop = new AbortController();
  await fresh().consume({ keys: ["s"], group: "g", signal: stop.signal }, () => stop.abort());
  assert.deepEqual(await pending(client, "s", "g"), []);
  assert.deepEqual(lost.calls, ["SetBit", "Export local", "Add", "Read local", "ListGroups"]);
});

test("a new connection follows a refusal, and the old one's calls go on", LIMIT, async (t) => {
  const [held, release] = [latch(), latch()];
  const peers: string[] = [];
  const server = new grpc.Server();
  const handle: grpc.handleUnaryCall<Buffer, Buffer> = (call, reply) => {
    const count = peers.push(call.getPeer());
    held.open();
    if (count === 1) void release.opened.then(() => reply(null, Buffer.alloc(0)));
    else reply(count === 2 ? failure(Code.UNAVAILABLE, "NO_QUORUM") : null, Buffer.alloc(0));
  };
  server.register(`/${BitmapService.typeName}/GetBit`, handle, same, same, "unary");
  const { bitmap } = clientOf(t, await listen(t, server));

  const slow = bitmap.getBit({});
  await held.opened;
  await bitmap.getBit({});
  release.open();
  await slow;
  assert.deepEqual(
    peers.map((peer) => peer === peers[0]),
    [true, true, false],
  );
});

test("passing failures are retried under one ID", LIMIT, async (t) => {
  const { bitmap, requestIds } = await scripted(t, [
    failure(Code.RESOURCE_EXHAUSTED, "OVERLOADED"),
    failure(Code.UNKNOWN, "OUTCOME_UNKNOWN"),
    failure(Code.UNAVAILABLE, "SHUTTING_DOWN"),
    { code: Code.INTERNAL },
  ]);
  await bitmap.setBit({ key: "b" });
  assert.match(String(requestIds[0]), /^[0-9a-f-]{36}$/);
  assert.deepEqual(requestIds, Array(5).fill(requestIds[0]));
});

test("other failures are not retried", LIMIT, async (t) => {
  const { bitmap, requestIds } = await scripted(t, [
    failure(Code.RESOURCE_EXHAUSTED, "OOM"),
    failure(Code.RESOURCE_EXHAUSTED, "OVERLOADED", "mesh"),
    { code: Code.UNIMPLEMENTED },
  ]);
  await assert.rejects(bitmap.setBit({}), { reason: "OOM", message: "refused" });
  await assert.rejects(bitmap.setBit({}), { code: Code.RESOURCE_EXHAUSTED, reason: undefined });
  await assert.rejects(bitmap.setBit({}), { code: Code.UNIMPLEMENTED });
  assert.equal(requestIds.length, 3);
});

test("Combine and Fields get an ID only when they write", LIMIT, async (t) => {
  const { bitmap, requestIds } = await scripted(t, []);
  await bitmap.combine({ keys: ["a"] });
  await bitmap.combine({ keys: ["a"], destination: "" });
  await bitmap.fields({ operations: [{ bits: 8 }] });
  await bitmap.fields({ operations: [{ bits: 8 }, { action: { case: "set", value: 0n } }] });
  assert.deepEqual(requestIds.map(Boolean), [false, true, false, true]);
});

test("a batch gets an ID only when it writes", LIMIT, async (t) => {
  const { batch, requestIds } = await scripted(t, []);
  const reads = [
    { request: { case: "streamLength", value: {} } },
    { request: { case: "bitmapCombine", value: {} } },
  ] as const;
  await batch.execute({ commands: [...reads] });
  await batch.execute({ commands: [...reads, { request: { case: "bitmapSetBit", value: {} } }] });
  await batch.transact({ commands: [...reads] });
  await batch.transact({ commands: [...reads, { bitmapAssignOffsets: {} }] });
  assert.deepEqual(requestIds.map(Boolean), [false, true, false, true]);
});
