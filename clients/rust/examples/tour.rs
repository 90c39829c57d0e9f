//! Sign-ins, visitors, nearby cars and an order queue: `cargo run --example tour [ADDR]`.

use fourfold_client::proto::search_request::{Center, Shape};
use fourfold_client::proto::{
    BitOperation, CombineRequest, DistanceUnit, Field, GeoServiceAddRequest, GroupPolicy,
    HyperLogLogServiceAddRequest, HyperLogLogServiceCountRequest, NewMember, Position,
    SearchRequest, SetBitsRequest,
};
use fourfold_client::{Client, Consumer, Failure, Producer, Result};
use tokio::sync::Notify;

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::new(std::env::args().nth(1).unwrap_or("127.0.0.1:50051".into()))?;
    sign_ins(&client).await?;
    visitors(&client).await?;
    nearby_cars(&client).await?;
    orders(&client).await
}

async fn sign_ins(client: &Client) -> Result<()> {
    for (day, offsets) in [("sign:0512", vec![100, 200]), ("sign:0513", vec![100])] {
        let users = SetBitsRequest { key: day.into(), offsets, value: true, ..Default::default() };
        client.bitmap().set_bits(users).await?;
    }
    let both_days = CombineRequest {
        operation: BitOperation::And.into(),
        keys: vec!["sign:0512".into(), "sign:0513".into()],
        ..Default::default()
    };
    println!("signed in on both days: {}", client.bitmap().combine(both_days).await?.count());
    Ok(())
}

async fn visitors(client: &Client) -> Result<()> {
    let elements = ["ann", "bo", "ann"].map(String::from).into();
    let visits = HyperLogLogServiceAddRequest { key: "uv".into(), elements, ..Default::default() };
    client.hyperloglog().add(visits).await?;
    let distinct = HyperLogLogServiceCountRequest { keys: vec!["uv".into()] };
    println!("visitors: {}", client.hyperloglog().count(distinct).await?.count());
    Ok(())
}

async fn nearby_cars(client: &Client) -> Result<()> {
    let at = |east, north| Position { longitude: Some(east), latitude: Some(north) };
    let car =
        NewMember { name: "33".into(), position: Some(at(116.03, 39.03)), ..Default::default() };
    let cars =
        GeoServiceAddRequest { key: "cars".into(), members: vec![car], ..Default::default() };
    client.geo().add(cars).await?;
    let within_5_km = SearchRequest {
        key: "cars".into(),
        center: Some(Center::FromPosition(at(116.05, 39.03))),
        shape: Some(Shape::Radius(5.0)),
        unit: DistanceUnit::Kilometers.into(),
        ..Default::default()
    };
    for car in client.geo().search(within_5_km).await?.matches {
        println!("car {} is {:.1} km away", car.name, car.distance());
    }
    Ok(())
}

async fn orders(client: &Client) -> Result<()> {
    let producer = Producer::new(client);
    for step in ["created", "paid", "shipped"] {
        producer.send("orders", [Field::text("order", "A"), Field::text("step", step)]).await?;
    }
    producer.close().await;

    // Handlers run side by side, but the steps of one order never do.
    let policy = GroupPolicy {
        order_by_field: "order".into(),
        max_deliveries: 5,
        dead_letter_key: "orders:dead".into(),
        ..Default::default()
    };
    let shipped = Notify::new();
    Consumer::in_group(client, "orders", "billing")
        .create_group("0", policy)
        .concurrency(8)
        .run_until(shipped.notified(), |entry| {
            if entry.text("step") == Some("shipped") {
                shipped.notify_one();
            }
            async move {
                let order = entry.text("order").ok_or_else(|| Failure::fatal("no order"))?;
                println!("order {order} was {}", entry.text("step").ok_or("no step")?);
                Ok(())
            }
        })
        .await
}
