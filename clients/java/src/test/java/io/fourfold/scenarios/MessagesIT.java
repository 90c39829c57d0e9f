package io.fourfold.scenarios;

import static org.junit.jupiter.api.Assertions.assertEquals;

import io.fourfold.v1.AttributeChange;
import io.fourfold.v1.AttributeFilter;
import io.fourfold.v1.BitOperation;
import io.fourfold.v1.Bounds;
import io.fourfold.v1.Combination;
import io.fourfold.v1.CombineRequest;
import io.fourfold.v1.GeoServiceAddRequest;
import io.fourfold.v1.Match;
import io.fourfold.v1.NewMember;
import io.fourfold.v1.Operand;
import io.fourfold.v1.Position;
import io.fourfold.v1.SearchRequest;
import io.fourfold.v1.SetAttributesRequest;
import io.fourfold.v1.SetBitRequest;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;

/** Messages whose generated form is unusual: maps and recursion. */
class MessagesIT extends Scenario {
  @Test
  void attributesAreMaps() {
    var here = Position.newBuilder().setLongitude(116).setLatitude(39);
    var cars = GeoServiceAddRequest.newBuilder().setKey("cars");
    cars.addMembers(NewMember.newBuilder().setName("a").setPosition(here));
    cars.addMembers(NewMember.newBuilder().setName("b").setPosition(here));
    client.geo().add(cars.build());
    var change = AttributeChange.newBuilder().setName("b").putAttributes("class", "xl");
    client
        .geo()
        .setAttributes(SetAttributesRequest.newBuilder().setKey("cars").addMembers(change).build());
    var search =
        SearchRequest.newBuilder()
            .setKey("cars")
            .setBounds(Bounds.newBuilder().setWest(100).setEast(120).setNorth(60))
            .addWhere(AttributeFilter.newBuilder().setAttribute("class").setEquals("xl"))
            .setWithAttributes(true);
    var found = client.pages().geoSearch(search.build()).stream().map(Match::getAttributesMap);
    assertEquals(List.of(Map.of("class", "xl")), found.toList());
  }

  @Test
  void combinationsNest() {
    client.bitmap().setBit(SetBitRequest.newBuilder().setKey("mon").setValue(true).build());
    var inner =
        Combination.newBuilder().setOperation(BitOperation.BIT_OPERATION_NOT).addKeys("mon");
    var request =
        CombineRequest.newBuilder()
            .setOperation(BitOperation.BIT_OPERATION_OR)
            .addOperands(Operand.newBuilder().setCombination(inner));
    assertEquals(7, client.bitmap().combine(request.build()).getCount());
  }
}
