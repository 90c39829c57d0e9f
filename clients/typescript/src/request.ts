import { create } from "@bufbuild/protobuf";
import type { DescField, DescMessage, DescOneof, Message } from "@bufbuild/protobuf";
import type { MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import { isWrapperDesc, StructSchema } from "@bufbuild/protobuf/wkt";

/** A message as a caller writes it. A oneof's member may stand under its own name. */
export type RequestShape<D extends DescMessage> = MessageInitShape<D> | Written<MessageShape<D>>;

type Written<M> = {
  [Name in keyof M as Exclude<Name, keyof Message>]?: WrittenValue<M[Name]>;
} & {
  [Member in Extract<M[keyof M], Chosen> as Member["case"]]?: WrittenValue<Member["value"]>;
};

type Chosen = { case: string; value: unknown };

type WrittenValue<V> = V extends Message
  ? V | Written<V>
  : V extends (infer Item)[]
    ? WrittenValue<Item>[]
    : V extends Chosen
      ? { case: V["case"]; value: WrittenValue<V["value"]> }
      : V;

type Properties = Record<string, unknown>;

/** Like `create`, but throws a TypeError for whatever that would drop in silence. */
export function toMessage<D extends DescMessage>(
  schema: D,
  request: RequestShape<D>,
): MessageShape<D> {
  return create(schema, checkMessage(schema, request, schema.name) as MessageInitShape<D>);
}

/** Returns `input` itself unless something in it is rewritten, so large requests are not copied. */
function checkMessage(schema: DescMessage, input: unknown, path: string): unknown {
  const given = asProperties(input, path);
  let changes: Properties | undefined;
  for (const name of Object.keys(given)) {
    if (name === "$typeName" || name === "$unknown") continue;
    const value = given[name];
    const part = partOf(schema, name);
    if (!part) throw new TypeError(`${path} has no property "${name}"`);
    if (value === undefined || value === null) continue;

    if (part.kind === "field" && part.oneof) {
      const oneof = part.oneof.localName;
      const rival = (changes?.[oneof] ?? given[oneof]) as Partial<Chosen> | undefined;
      if (rival?.case) throw new TypeError(`${path} has both "${rival.case}" and "${name}"`);
      const chosen = { case: name, value: checkField(part, value, `${path}.${name}`) };
      changes = { ...changes, [oneof]: chosen };
      continue;
    }
    const checked =
      part.kind === "oneof"
        ? checkOneof(part, value, `${path}.${name}`)
        : checkField(part, value, `${path}.${name}`);
    if (checked !== value) changes = { ...changes, [name]: checked };
  }
  // With a `$typeName`, `create` would take the changed parts for finished messages.
  return changes ? { ...given, ...changes, $typeName: undefined } : given;
}

function partOf(schema: DescMessage, name: string): DescField | DescOneof | undefined {
  if (Object.hasOwn(schema.field, name)) return schema.field[name];
  return schema.oneofs.find(({ localName }) => localName === name);
}

function checkOneof(oneof: DescOneof, input: unknown, path: string): unknown {
  const given = asProperties(input, path);
  const stray = Object.keys(given).find((name) => name !== "case" && name !== "value");
  if (stray !== undefined) throw new TypeError(`${path} takes "case" and "value", not "${stray}"`);
  if (given.case === undefined && given.value === undefined) return given;

  const member = oneof.fields.find(({ localName }) => localName === given.case);
  if (!member) throw new TypeError(`${path} has no case "${String(given.case)}"`);
  if (given.value === undefined) throw new TypeError(`${path} has a case but no value`);
  const value = checkField(member, given.value, `${path}.value`);
  return value === given.value ? given : { case: given.case, value };
}

function checkField(field: DescField, input: unknown, path: string): unknown {
  const schema = field.message;
  if (field.fieldKind === "list") {
    if (!Array.isArray(input)) throw new TypeError(`${path} must be an array`);
    if (!hasProperties(schema)) return input;
    const items = input.map((item, index) => checkMessage(schema, item, `${path}[${index}]`));
    return items.every((item, index) => item === input[index]) ? input : items;
  }
  if (field.fieldKind !== "map") {
    return hasProperties(schema) ? checkMessage(schema, input, path) : input;
  }
  const pairs = Object.entries(asProperties(input, path));
  if (!hasProperties(schema)) return input;
  return Object.fromEntries(
    pairs.map(([key, value]) => [key, checkMessage(schema, value, `${path}.${key}`)]),
  );
}

/** Protobuf-ES takes a wrapper as its bare value, and a Struct as any JSON object. */
function hasProperties(schema: DescMessage | undefined): schema is DescMessage {
  if (!schema) return false;
  return schema.typeName !== StructSchema.typeName && !isWrapperDesc(schema);
}

/** A Date, a Map or an array has no properties to refuse, and would become an empty message. */
function asProperties(input: unknown, path: string): Properties {
  if (Object.prototype.toString.call(input) === "[object Object]") return input as Properties;
  throw new TypeError(`${path} must be an object with the message's fields`);
}
