import { create } from "@bufbuild/protobuf";
import { FieldSchema, type Field } from "./gen/index.js";

/** An entry's fields. Use pairs if names repeat, or are integers, which an object reorders. */
export type Fields =
  | Readonly<Record<string, string | Uint8Array>>
  | Iterable<readonly [name: string, value: string | Uint8Array]>;

/** Converts fields to their messages. Bytes are copied, so the caller may reuse its buffer. */
export function toFields(fields: Fields): Field[] {
  const pairs = Symbol.iterator in fields ? [...fields] : Object.entries(fields);
  return pairs.map(([name, value]) => {
    if (typeof name !== "string") throw new TypeError("a field's name must be a string");
    if (typeof value === "string") {
      return create(FieldSchema, { name, value: { case: "text", value } });
    }
    if (value instanceof Uint8Array) {
      return create(FieldSchema, { name, value: { case: "binary", value: new Uint8Array(value) } });
    }
    throw new TypeError(`field "${name}" must be a string or a Uint8Array`);
  });
}

interface HasFields {
  readonly fields: readonly Field[];
}

/** The first field of this name as text. Binary is decoded as UTF-8. */
export function text(entry: HasFields, name: string): string | undefined {
  const value = valueOf(entry, name);
  return value instanceof Uint8Array ? Buffer.from(value).toString() : value;
}

/** The first field of this name as bytes. Text is encoded as UTF-8. */
export function binary(entry: HasFields, name: string): Uint8Array | undefined {
  const value = valueOf(entry, name);
  return typeof value === "string" ? new TextEncoder().encode(value) : value;
}

function valueOf(entry: HasFields, name: string): string | Uint8Array | undefined {
  return entry.fields.find((field) => field.name === name)?.value.value;
}
