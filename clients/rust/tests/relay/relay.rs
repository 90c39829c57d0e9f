//! `relay produce|consume ADDR KEY N`: one end of the test that passes entries between languages.

use std::error::Error;

use fourfold_client::proto::{Field, GroupPolicy};
use fourfold_client::{Client, Consumer, Producer, Result};
use tokio_util::sync::CancellationToken;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let usage = "usage: relay produce|consume ADDR KEY N";
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [role, address, key, count] = &arguments[..] else { return Err(usage.into()) };
    let client = Client::builder(address.split(',')).build()?;
    match role.as_str() {
        "produce" => Ok(produce(&client, key, count.parse()?).await?),
        "consume" => Ok(consume(&client, key, count.parse()?).await?),
        _ => Err(usage.into()),
    }
}

async fn produce(client: &Client, key: &str, count: usize) -> Result<()> {
    let producer = Producer::new(client);
    let mut receipts = Vec::new();
    for n in 0..count {
        let n = Field::text("n", n.to_string());
        let fields = [n, Field::text("text", "订单"), Field::binary("raw", [0x00, 0xff, 0x80])];
        receipts.push(producer.enqueue(key, fields).await?);
    }
    for receipt in receipts {
        receipt.await?;
    }
    Ok(())
}

async fn consume(client: &Client, key: &str, mut left: usize) -> Result<()> {
    let done = CancellationToken::new();
    if left == 0 {
        done.cancel();
    }
    Consumer::new(client, key, "relay", "rust")
        .create_group("0", GroupPolicy::default())
        .run_until(done.cancelled(), |entry| {
            let text = |name| entry.text(name).unwrap_or_default();
            let raw = entry.bytes("raw").unwrap_or_default();
            let hex: String = raw.iter().map(|byte| format!("{byte:02x}")).collect();
            println!("{} {} {hex}", text("n"), text("text"));
            left -= 1;
            if left == 0 {
                done.cancel();
            }
            async { Ok(()) }
        })
        .await
}
