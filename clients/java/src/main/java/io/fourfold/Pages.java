package io.fourfold;

import io.fourfold.v1.CellCount;
import io.fourfold.v1.ConsumerInfo;
import io.fourfold.v1.CountCellsRequest;
import io.fourfold.v1.CountCellsResponse;
import io.fourfold.v1.DelayedEntry;
import io.fourfold.v1.Entry;
import io.fourfold.v1.Fence;
import io.fourfold.v1.GeoServiceScanRequest;
import io.fourfold.v1.GeoServiceScanResponse;
import io.fourfold.v1.GroupInfo;
import io.fourfold.v1.KeyServiceScanRequest;
import io.fourfold.v1.KeyServiceScanResponse;
import io.fourfold.v1.ListBitsRequest;
import io.fourfold.v1.ListBitsResponse;
import io.fourfold.v1.ListConsumersRequest;
import io.fourfold.v1.ListConsumersResponse;
import io.fourfold.v1.ListDelayedRequest;
import io.fourfold.v1.ListDelayedResponse;
import io.fourfold.v1.ListFencesRequest;
import io.fourfold.v1.ListFencesResponse;
import io.fourfold.v1.ListGroupsRequest;
import io.fourfold.v1.ListGroupsResponse;
import io.fourfold.v1.ListIdsRequest;
import io.fourfold.v1.ListIdsResponse;
import io.fourfold.v1.ListPendingRequest;
import io.fourfold.v1.ListPendingResponse;
import io.fourfold.v1.ListRequest;
import io.fourfold.v1.ListResponse;
import io.fourfold.v1.Match;
import io.fourfold.v1.Member;
import io.fourfold.v1.PendingEntry;
import io.fourfold.v1.RangeRequest;
import io.fourfold.v1.RangeResponse;
import io.fourfold.v1.SearchRequest;
import io.fourfold.v1.SearchResponse;

/** Iterates over each paged call. A request's {@code limit} is the size of a page. */
public final class Pages {
  private final Fourfold client;

  Pages(Fourfold client) {
    this.client = client;
  }

  /** A stream's entries, in either direction. */
  public Paged<Entry> range(RangeRequest request) {
    return new Paged<>(
        request, client.stream()::range, RangeResponse::getEntriesList, Pages::restOfRange);
  }

  /** A group's pending entries. */
  public Paged<PendingEntry> pending(ListPendingRequest request) {
    return new Paged<>(
        request,
        client.stream()::listPending,
        ListPendingResponse::getEntriesList,
        (last, reply) ->
            reply.getNextId().isEmpty()
                ? null
                : last.toBuilder().setStart(reply.getNextId()).build());
  }

  /** A stream's delayed entries. */
  public Paged<DelayedEntry> delayed(ListDelayedRequest request) {
    return new Paged<>(
        request,
        client.stream()::listDelayed,
        ListDelayedResponse::getEntriesList,
        (last, reply) ->
            reply.getNextHandle().isEmpty()
                ? null
                : last.toBuilder().setStart(reply.getNextHandle()).build());
  }

  /** A stream's groups. */
  public Paged<GroupInfo> groups(ListGroupsRequest request) {
    return new Paged<>(
        request,
        client.stream()::listGroups,
        ListGroupsResponse::getGroupsList,
        (last, reply) ->
            reply.hasNextName() ? last.toBuilder().setStart(reply.getNextName()).build() : null);
  }

  /** A group's consumers. */
  public Paged<ConsumerInfo> consumers(ListConsumersRequest request) {
    return new Paged<>(
        request,
        client.stream()::listConsumers,
        ListConsumersResponse::getConsumersList,
        (last, reply) ->
            reply.hasNextName() ? last.toBuilder().setStart(reply.getNextName()).build() : null);
  }

  /** The keys that a scan meets. */
  public Paged<String> keys(KeyServiceScanRequest request) {
    return new Paged<>(
        request,
        client.key()::scan,
        KeyServiceScanResponse::getKeysList,
        (last, reply) ->
            reply.hasCursor() ? last.toBuilder().setCursor(reply.getCursor()).build() : null);
  }

  /** A search's matches. Here alone, {@code limit} counts over all pages. */
  public Paged<Match> geoSearch(SearchRequest request) {
    return new Paged<>(
        request,
        client.geo()::search,
        SearchResponse::getMatchesList,
        (last, reply) ->
            reply.getNextPageToken().isEmpty()
                ? null
                : last.toBuilder().setPageToken(reply.getNextPageToken()).build());
  }

  /** A geo set's members, in order. */
  public Paged<Member> geoList(ListRequest request) {
    return new Paged<>(
        request,
        client.geo()::list,
        ListResponse::getMembersList,
        (last, reply) ->
            reply.getNextPageToken().isEmpty()
                ? null
                : last.toBuilder().setPageToken(reply.getNextPageToken()).build());
  }

  /** A geo set's members, in no order. */
  public Paged<Member> geoScan(GeoServiceScanRequest request) {
    return new Paged<>(
        request,
        client.geo()::scan,
        GeoServiceScanResponse::getMembersList,
        (last, reply) ->
            reply.hasCursor() ? last.toBuilder().setCursor(reply.getCursor()).build() : null);
  }

  /** A geo set's fences. */
  public Paged<Fence> fences(ListFencesRequest request) {
    return new Paged<>(
        request,
        client.geo()::listFences,
        ListFencesResponse::getFencesList,
        (last, reply) ->
            reply.hasNextName() ? last.toBuilder().setStart(reply.getNextName()).build() : null);
  }

  /** The cells of a geo set that have members, with their counts. */
  public Paged<CellCount> cells(CountCellsRequest request) {
    return new Paged<>(
        request,
        client.geo()::countCells,
        CountCellsResponse::getCellsList,
        (last, reply) ->
            reply.hasNextStart() ? last.toBuilder().setStart(reply.getNextStart()).build() : null);
  }

  /** The offsets of a bitmap's set bits, for a request with no {@code id_map}. */
  public Paged<Long> bits(ListBitsRequest request) {
    if (!request.getIdMap().isEmpty()) {
      throw new IllegalArgumentException("id_map is set, so use bitIds, which gives IDs");
    }
    return new Paged<>(
        request, client.bitmap()::listBits, ListBitsResponse::getOffsetsList, Pages::restOfBits);
  }

  /** The IDs of set bits, for a request with an {@code id_map}. A bit with no ID is left out. */
  public Paged<String> bitIds(ListBitsRequest request) {
    if (request.getIdMap().isEmpty()) {
      throw new IllegalArgumentException("id_map is required to list bits by ID");
    }
    return new Paged<>(
        request, client.bitmap()::listBits, ListBitsResponse::getIdsList, Pages::restOfBits);
  }

  /** An ID map's IDs, by offset. */
  public Paged<String> ids(ListIdsRequest request) {
    return new Paged<>(
        request,
        client.bitmap()::listIds,
        ListIdsResponse::getIdsList,
        (last, reply) ->
            reply.hasNextStart() ? last.toBuilder().setStart(reply.getNextStart()).build() : null);
  }

  private static ListBitsRequest restOfBits(ListBitsRequest last, ListBitsResponse reply) {
    return reply.hasNextStart() ? last.toBuilder().setStart(reply.getNextStart()).build() : null;
  }

  private static RangeRequest restOfRange(RangeRequest last, RangeResponse reply) {
    String next = reply.getNextId();
    if (next.isEmpty()) {
      return null;
    }
    RangeRequest.Builder rest = last.toBuilder();
    return (last.getReverse() ? rest.setEnd(next) : rest.setStart(next)).build();
  }
}
