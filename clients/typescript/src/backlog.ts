/** How long an entry may wait for a slot before it is better off with another consumer. */
export const MAX_WAIT_MS = 2000;

/** What waits for a slot, in order of arrival. The consumer bounds it by ceasing to read. */
export class Backlog<Item> {
  readonly #dueAt = new Map<Item, number>();
  readonly #onStale: (items: Item[]) => void;
  #timer: NodeJS.Timeout | undefined;

  /** `onStale` gets the items that have waited too long, which have then left the backlog. */
  constructor(onStale: (items: Item[]) => void) {
    this.#onStale = onStale;
  }

  get size(): number {
    return this.#dueAt.size;
  }

  add(item: Item): void {
    this.#dueAt.set(item, performance.now() + MAX_WAIT_MS);
    this.#timer ??= setTimeout(() => this.#expire(), MAX_WAIT_MS);
  }

  delete(item: Item): void {
    this.#dueAt.delete(item);
  }

  takeFirst(): Item | undefined {
    const [first] = this.#dueAt.keys();
    if (first !== undefined) this.#dueAt.delete(first);
    return first;
  }

  takeAll(): Item[] {
    const items = [...this.#dueAt.keys()];
    this.#dueAt.clear();
    clearTimeout(this.#timer);
    this.#timer = undefined;
    return items;
  }

  #expire(): void {
    this.#timer = undefined;
    const now = performance.now();
    const stale = [];
    for (const [item, dueAt] of this.#dueAt) {
      if (dueAt > now) {
        this.#timer = setTimeout(() => this.#expire(), dueAt - now);
        break;
      }
      this.#dueAt.delete(item);
      stale.push(item);
    }
    if (stale.length > 0) this.#onStale(stale);
  }
}
