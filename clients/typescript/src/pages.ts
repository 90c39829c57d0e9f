import type { Services } from "./gen/services.js";
import type { CallOptions } from "./scope.js";

/** For each paged call, a function that takes the same arguments and yields every page's items. */
export type Iterators = ReturnType<typeof iterators>;

export function iterators({ bitmap, geo, key, stream }: Services) {
  const listOffsets: typeof bitmap.listBits = (request, options) => {
    if (request.idMap) throw new TypeError("idMap is set, so use listBitIds, which yields IDs");
    return bitmap.listBits(request, options);
  };
  const listBitIds: typeof bitmap.listBits = (request, options) => {
    if (!request.idMap) throw new TypeError("idMap is required to list bits by ID");
    return bitmap.listBits(request, options);
  };
  return {
    stream: {
      range: pager(stream.range, "entries", ({ nextId }, { reverse }) => {
        if (!nextId) return undefined;
        return reverse ? { end: nextId } : { start: nextId };
      }),
      listPending: pager(stream.listPending, "entries", (page) => at(page.nextId || undefined)),
      listDelayed: pager(stream.listDelayed, "entries", (page) => at(page.nextHandle || undefined)),
      listGroups: pager(stream.listGroups, "groups", (page) => at(page.nextName)),
      listConsumers: pager(stream.listConsumers, "consumers", (page) => at(page.nextName)),
    },
    key: {
      scan: pager(key.scan, "keys", byCursor),
    },
    geo: {
      search: pager(geo.search, "matches", byToken),
      list: pager(geo.list, "members", byToken),
      scan: pager(geo.scan, "members", byCursor),
      listFences: pager(geo.listFences, "fences", (page) => at(page.nextName)),
      countCells: pager(geo.countCells, "cells", (page) => at(page.nextStart)),
    },
    bitmap: {
      /** The offsets of set bits, for a request with no `idMap`. */
      listBits: pager(listOffsets, "offsets", (page) => at(page.nextStart)),
      /** The IDs of set bits, for a request with an `idMap`. A bit that has no ID is left out. */
      listBitIds: pager(listBitIds, "ids", (page) => at(page.nextStart)),
      listIds: pager(bitmap.listIds, "ids", (page) => at(page.nextStart)),
    },
  };
}

type ItemOf<List> = List extends (infer Item)[] ? Item : never;

/** `next` gives what to change in the request for the next page, or nothing after the last. */
function pager<Request, Page, Items extends keyof Page>(
  call: (request: Request, options?: CallOptions) => Promise<Page>,
  items: Items,
  next: (page: NoInfer<Page>, request: NoInfer<Request>) => NoInfer<Partial<Request>> | undefined,
) {
  type Item = ItemOf<Page[Items]>;
  return async function* (request: Request, options?: CallOptions): AsyncGenerator<Item, void> {
    for (;;) {
      const page = await call(request, options);
      yield* page[items] as Item[];
      const change = next(page, request);
      if (!change) return;
      request = { ...request, ...change };
    }
  };
}

function at<Start>(start: Start | undefined) {
  return start === undefined ? undefined : { start };
}

function byCursor({ cursor }: { cursor?: bigint }) {
  return cursor === undefined ? undefined : { cursor };
}

function byToken({ nextPageToken }: { nextPageToken: string }) {
  return nextPageToken ? { pageToken: nextPageToken } : undefined;
}
