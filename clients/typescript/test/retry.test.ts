// The refusals here are hard to get from a real server on demand, so a scripted one gives them.
import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";
import { promisify } from "node:util";
import { fromBinary } from "@bufbuild/protobuf";
import { BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import * as grpc from "@grpc/grpc-js";
import { BitmapService, Code } from "fourfold";
import { clientOf } from "./server.js";
import { LIMIT } from "./support.js";

type Failure = Partial<grpc.StatusObject>;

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
  const same = (bytes: Buffer) => bytes;
  for (const { name, input } of BitmapService.methods) {
    const handle: grpc.handleUnaryCall<Buffer, Buffer> = ({ request }, reply) => {
      const message = fromBinary(input, request);
      requestIds.push("requestId" in message && message.requestId);
      reply(failures.shift() ?? null, Buffer.alloc(0));
    };
    server.register(`/${BitmapService.typeName}/${name}`, handle, same, same, "unary");
  }
  t.after(() => server.forceShutdown());
  const bind = promisify(server.bindAsync.bind(server));
  const port = await bind("127.0.0.1:0", grpc.ServerCredentials.createInsecure());
  return { bitmap: clientOf(t, `127.0.0.1:${port}`).bitmap, requestIds };
}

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
