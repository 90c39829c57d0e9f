import { toBinary } from "@bufbuild/protobuf";
import { BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import { durationFromMs, DurationSchema } from "@bufbuild/protobuf/wkt";
import type { Command } from "./commands.js";
import { PipelineRequestSchema, TaggedCommandSchema } from "./gen/index.js";

/** A frame ends with the command that crosses this. */
const FRAME_BYTES = 256 << 10;

const { commands } = PipelineRequestSchema.field;
const tagged = TaggedCommandSchema.field;
const { LengthDelimited, Varint } = WireType;

/** Writes each `PipelineRequest` around requests that are already encoded. */
export class Frame {
  readonly #writer = new BinaryWriter();
  #bytes = 0;

  get full(): boolean {
    return this.#bytes >= FRAME_BYTES;
  }

  add(tag: number, { field, request }: Command, deadline: number | undefined): void {
    const writer = this.#writer.tag(commands.number, LengthDelimited).fork();
    writer.tag(tagged.tag.number, Varint).uint32(tag);
    writer.tag(tagged.command.number, LengthDelimited).fork();
    writer.tag(field.number, LengthDelimited).bytes(request).join();
    if (deadline !== undefined) {
      const timeout = durationFromMs(Math.max(0, deadline - Date.now()));
      writer.tag(tagged.timeout.number, LengthDelimited).bytes(toBinary(DurationSchema, timeout));
    }
    writer.join();
    this.#bytes += request.length;
  }

  /** Gives the frame, and starts the next. */
  take(): Uint8Array {
    this.#bytes = 0;
    return this.#writer.finish();
  }
}
