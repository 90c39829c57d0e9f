package io.fourfold.scenarios;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.fourfold.FourfoldException;
import io.fourfold.v1.Circle;
import io.fourfold.v1.ConsumerInfo;
import io.fourfold.v1.CreateConsumerRequest;
import io.fourfold.v1.CreateGroupRequest;
import io.fourfold.v1.Fence;
import io.fourfold.v1.GeoServiceAddRequest;
import io.fourfold.v1.GeoServiceScanRequest;
import io.fourfold.v1.GroupInfo;
import io.fourfold.v1.ListBitsRequest;
import io.fourfold.v1.ListConsumersRequest;
import io.fourfold.v1.ListFencesRequest;
import io.fourfold.v1.ListGroupsRequest;
import io.fourfold.v1.ListRequest;
import io.fourfold.v1.Match;
import io.fourfold.v1.Member;
import io.fourfold.v1.NewMember;
import io.fourfold.v1.Position;
import io.fourfold.v1.RangeRequest;
import io.fourfold.v1.SearchRequest;
import io.fourfold.v1.SetBitsRequest;
import io.fourfold.v1.SetFencesRequest;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class PagesIT extends Scenario {
  /** Together these are too long for one reply. */
  private static final List<String> NAMES =
      IntStream.range(100, 400).mapToObj(n -> n + "x".repeat(4_000)).toList();

  private static final Position HERE = Position.newBuilder().setLongitude(1).setLatitude(1).build();

  @Test
  void aReverseRangeKeepsItsBounds() {
    add(1, 9);
    var request = RangeRequest.newBuilder().setKey(KEY).setStart("3").setEnd("7").setReverse(true);
    var entries = client.pages().range(request.setLimit(2).build());
    assertEquals(List.of(7, 6, 5, 4, 3), numbers(entries.stream().toList()));
    assertEquals("7-0", entries.iterator().next().getId());
  }

  @Test
  void groupsAndConsumers() {
    add(1, 1);
    var group = CreateGroupRequest.newBuilder().setKey(KEY);
    var consumer = CreateConsumerRequest.newBuilder().setKey(KEY).setGroup(NAMES.get(0));
    for (String name : NAMES) {
      client.stream().createGroup(group.setGroup(name).build());
      client.stream().createConsumer(consumer.setConsumer(name).build());
    }

    var groups = ListGroupsRequest.newBuilder().setKey(KEY).build();
    assertTrue(client.stream().listGroups(groups).hasNextName());
    assertNames(NAMES, client.pages().groups(groups).stream().map(GroupInfo::getName));
    var consumers = ListConsumersRequest.newBuilder().setKey(KEY).setGroup(NAMES.get(0)).build();
    assertTrue(client.stream().listConsumers(consumers).hasNextName());
    assertNames(NAMES, client.pages().consumers(consumers).stream().map(ConsumerInfo::getName));
  }

  @Test
  void geoMembers() {
    var add = GeoServiceAddRequest.newBuilder().setKey("cars");
    NAMES.forEach(name -> add.addMembers(NewMember.newBuilder().setName(name).setPosition(HERE)));
    client.geo().add(add.build());

    var search =
        SearchRequest.newBuilder().setKey("cars").setFromPosition(HERE).setRadius(9).build();
    assertFalse(client.geo().search(search).getNextPageToken().isEmpty());
    assertNames(NAMES, client.pages().geoSearch(search).stream().map(Match::getName));
    var list = ListRequest.newBuilder().setKey("cars").setOffset(5).setLimit(70).build();
    assertNames(NAMES.subList(5, 300), client.pages().geoList(list).stream().map(Member::getName));
    // Most of these pages are empty.
    var scan =
        GeoServiceScanRequest.newBuilder().setKey("cars").setPattern("10*").setLimit(7).build();
    assertNames(
        NAMES.subList(0, 10), client.pages().geoScan(scan).stream().map(Member::getName).sorted());
  }

  @Test
  void fences() {
    var circle = Circle.newBuilder().setCenter(HERE).setRadius(9);
    var fence = Fence.newBuilder().setCircle(circle).setStreamKey(KEY);
    var set = SetFencesRequest.newBuilder().setKey("cars");
    NAMES.forEach(name -> set.addFences(fence.setName(name).build()));
    client.geo().setFences(set.build());

    var list = ListFencesRequest.newBuilder().setKey("cars").build();
    assertTrue(client.geo().listFences(list).hasNextName());
    assertNames(NAMES, client.pages().fences(list).stream().map(Fence::getName));
  }

  @Test
  void bits() {
    List<Long> offsets = List.of(0L, 1L, 9L, 70L, 1L << 31);
    var set = SetBitsRequest.newBuilder().setKey("bits").setValue(true).addAllOffsets(offsets);
    client.bitmap().setBits(set.build());
    var list = ListBitsRequest.newBuilder().setKey("bits").setLimit(2).build();
    assertEquals(offsets, client.pages().bits(list).stream().toList());

    // Either would otherwise give nothing.
    var byId = list.toBuilder().setIdMap("users").build();
    assertThrows(IllegalArgumentException.class, () -> client.pages().bits(byId));
    assertThrows(IllegalArgumentException.class, () -> client.pages().bitIds(list));
  }

  @Test
  void aFailureHasItsReason() {
    add(1, 1);
    var bits = client.pages().bits(ListBitsRequest.newBuilder().setKey(KEY).build()).iterator();
    assertEquals("WRONGTYPE", assertThrows(FourfoldException.class, bits::hasNext).reason());
  }

  /** Compares the numbers that they start with, so that a failure can be read. */
  private static void assertNames(List<String> expected, Stream<String> actual) {
    assertEquals(
        expected.stream().map(name -> name.substring(0, 3)).toList(),
        actual.map(name -> name.substring(0, 3)).toList());
  }
}
