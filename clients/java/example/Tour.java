import io.fourfold.Fields;
import io.fourfold.Fourfold;
import io.fourfold.GroupConsumer;
import io.fourfold.Handler;
import io.fourfold.Producer;
import io.fourfold.v1.BitOperation;
import io.fourfold.v1.CombineRequest;
import io.fourfold.v1.DistanceUnit;
import io.fourfold.v1.GeoServiceAddRequest;
import io.fourfold.v1.GroupPolicy;
import io.fourfold.v1.HyperLogLogServiceAddRequest;
import io.fourfold.v1.HyperLogLogServiceCountRequest;
import io.fourfold.v1.Match;
import io.fourfold.v1.NewMember;
import io.fourfold.v1.Position;
import io.fourfold.v1.SearchRequest;
import io.fourfold.v1.SetBitsRequest;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.CountDownLatch;

/** Sign-ins, visitors, nearby cars and an order queue. The argument is the server's address. */
final class Tour {
  private Tour() {}

  public static void main(String[] args) throws InterruptedException {
    try (Fourfold client = Fourfold.connect(args.length > 0 ? args[0] : "127.0.0.1:50051")) {
      signIns(client);
      visitors(client);
      nearbyCars(client);
      orders(client);
    }
  }

  private static void signIns(Fourfold client) {
    var day = SetBitsRequest.newBuilder().setValue(true).addOffsets(100);
    client.bitmap().setBits(day.clone().setKey("sign:0512").addOffsets(200).build());
    client.bitmap().setBits(day.clone().setKey("sign:0513").addOffsets(300).build());
    var both =
        CombineRequest.newBuilder()
            .setOperation(BitOperation.BIT_OPERATION_AND)
            .addAllKeys(List.of("sign:0512", "sign:0513"));
    long users = client.bitmap().combine(both.build()).getCount();
    System.out.println("signed in on both days: " + users);
  }

  private static void visitors(Fourfold client) {
    var visits = HyperLogLogServiceAddRequest.newBuilder().setKey("uv");
    client.hyperLogLog().add(visits.addAllElements(List.of("ann", "bo", "ann")).build());
    var count = HyperLogLogServiceCountRequest.newBuilder().addKeys("uv").build();
    System.out.println("visitors: " + client.hyperLogLog().count(count).getCount());
  }

  private static void nearbyCars(Fourfold client) {
    var car = NewMember.newBuilder().setName("33").setPosition(at(116.03, 39.03));
    client.geo().add(GeoServiceAddRequest.newBuilder().setKey("cars").addMembers(car).build());
    var search =
        SearchRequest.newBuilder()
            .setKey("cars")
            .setFromPosition(at(116.05, 39.03))
            .setRadius(5)
            .setUnit(DistanceUnit.DISTANCE_UNIT_KILOMETERS);
    for (Match match : client.geo().search(search.build()).getMatchesList()) {
      System.out.printf(
          Locale.ROOT, "car %s is %.1f km away%n", match.getName(), match.getDistance());
    }
  }

  private static void orders(Fourfold client) throws InterruptedException {
    List<String> steps = List.of("created", "paid", "shipped");
    try (Producer producer = client.producer()) {
      for (String step : steps) {
        producer
            .send("orders", Fields.text("order", "A"), Fields.text("type", step))
            .whenComplete(Tour::reportFailure);
      }
    }

    var remaining = new CountDownLatch(steps.size());
    Handler handler =
        event -> {
          System.out.println("order " + event.text("order") + " " + event.text("type"));
          remaining.countDown();
        };
    var inOrder = GroupPolicy.newBuilder().setOrderByField("order").build();
    GroupConsumer consumer =
        client.consumer("orders", "billing").createGroup(inOrder).concurrency(4).start(handler);
    try (consumer) {
      remaining.await();
    }
  }

  private static void reportFailure(String id, Throwable error) {
    if (error != null) {
      System.err.println("an order was not stored: " + error.getMessage());
    }
  }

  private static Position at(double longitude, double latitude) {
    return Position.newBuilder().setLongitude(longitude).setLatitude(latitude).build();
  }
}
