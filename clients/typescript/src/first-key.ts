/**
 * These hold a request's keys, or messages that do. The first that is set counts. The last two are
 * oneofs, of `Command` and `ListBitsRequest`.
 */
const KEY_FIELDS = ["key", "destination", "keys", "streams", "commands", "request", "source"];

/** The key by which a request is routed, if it has one. */
export function firstKey(value: unknown): string | undefined {
  if (typeof value === "string") return value || undefined;
  if (typeof value !== "object" || value === null) return undefined;
  if (Array.isArray(value)) return firstKey(value[0]);
  if ("case" in value && "value" in value) return firstKey(value.value);
  for (const name of KEY_FIELDS) {
    const key = firstKey((value as Record<string, unknown>)[name]);
    if (key !== undefined) return key;
  }
  return undefined;
}
