import { EventEmitter, on } from "node:events";
import type { TestContext } from "node:test";
import { promisify } from "node:util";
import { create, fromBinary, toBinary, type MessageInitShape } from "@bufbuild/protobuf";
import * as grpc from "@grpc/grpc-js";
import { PipelineRequestSchema, PipelineResponseSchema } from "fourfold";
import type { ReplySchema, TaggedCommand } from "fourfold";

type Stream = grpc.ServerDuplexStream<Buffer, Buffer>;

/** A server that has only Pipeline, and answers as the test tells it. */
export async function startPeer(t: TestContext) {
  const events = new EventEmitter();
  const arrivals = on(events, "command");
  const streams: Stream[] = [];
  const frames: { bytes: number; commands: number }[] = [];
  const handle = (stream: Stream) => {
    streams.push(stream);
    stream.on("data", (frame: Buffer) => {
      const { commands } = fromBinary(PipelineRequestSchema, frame);
      frames.push({ bytes: frame.length, commands: commands.length });
      for (const command of commands) events.emit("command", command);
    });
  };
  const server = new grpc.Server();
  const same = (bytes: Buffer) => bytes;
  server.register("/fourfold.v1.BatchService/Pipeline", handle, same, same, "bidi");
  t.after(() => server.forceShutdown());
  const bind = promisify(server.bindAsync.bind(server));
  const port = await bind("127.0.0.1:0", grpc.ServerCredentials.createInsecure());
  return {
    address: `127.0.0.1:${port}`,
    streams,
    frames,
    take: async () => ((await arrivals.next()).value as [TaggedCommand])[0],
    reply({ tag }: TaggedCommand, response: MessageInitShape<typeof ReplySchema>["response"]) {
      const frame = create(PipelineResponseSchema, { results: [{ tag, reply: { response } }] });
      streams.at(-1)?.write(Buffer.from(toBinary(PipelineResponseSchema, frame)));
    },
  };
}
