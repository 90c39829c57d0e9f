import { text, toFields, type Client, type Entry, type Logger } from "fourfold";

export const LIMIT = { timeout: 60_000 };

export function latch(): { opened: Promise<void>; open: () => void } {
  let open!: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { opened, open };
}

/** A logger that keeps its lines, each with its level in front. */
export function recorder(): { logger: Logger; lines: string[] } {
  const lines: string[] = [];
  const at = (level: string) => (message: string) => void lines.push(`${level}: ${message}`);
  return { logger: { debug: at("debug"), warn: at("warn"), error: at("error") }, lines };
}

export async function collect<Item>(items: AsyncIterable<Item>): Promise<Item[]> {
  const all = [];
  for await (const item of items) all.push(item);
  return all;
}

export function numbers(count: number): string[] {
  return Array.from({ length: count }, (_, n) => `${n}`);
}

/** Adds entries whose field "n" counts from 0, with the IDs 1-0, 2-0 and so on. */
export async function fill(client: Client, key: string, count: number): Promise<void> {
  const entries = numbers(count).map((n, index) => ({
    id: `${index + 1}-0`,
    fields: toFields({ n }),
  }));
  await client.stream.add({ key, entries });
}

export function stored(client: Client, key: string): Promise<Entry[]> {
  return collect(client.iterate.stream.range({ key }));
}

export async function storedNumbers(client: Client, key: string): Promise<(string | undefined)[]> {
  return (await stored(client, key)).map((entry) => text(entry, "n"));
}

export async function pending(client: Client, key: string, group: string) {
  return (await client.stream.listPending({ key, group })).entries;
}

/** Asks the server again and again. The test's timeout ends it by closing the client. */
export async function until(condition: () => Promise<boolean>): Promise<void> {
  while (!(await condition()));
}
