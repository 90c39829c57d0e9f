//! Small calls, as a service with many callers makes them. Each protocol does it as an expert would.

use anyhow::{Result, ensure};
use fourfold_client::Client;
use fourfold_client::proto::bitmap_service_client::BitmapServiceClient;
use fourfold_client::proto::geo_service_client::GeoServiceClient;
use fourfold_client::proto::hyper_log_log_service_client::HyperLogLogServiceClient;
use fourfold_client::proto::stream_service_client::StreamServiceClient;
use fourfold_client::proto::*;
use redis::{Value, cmd};
use tonic::transport::Channel;

use crate::data::Point;
use crate::nats::Nats;
use crate::resp::Resp;
use crate::store::Queue;

pub enum Call<'a> {
    Append(&'a String),
    SetBit(u64),
    Visit(&'a [String]),
    Move(&'a str, Point),
}

#[derive(Clone)]
pub enum Caller {
    /// Ours, with pipelining on. It gives each write a request ID.
    Client(Client),
    Unary(Channel),
    Resp(Resp),
    Nats(Nats),
}

fn append(key: &str, value: &str) -> StreamServiceAddRequest {
    let entries = vec![NewEntry { fields: vec![Field::text("v", value)], ..Default::default() }];
    StreamServiceAddRequest { key: key.into(), entries, ..Default::default() }
}

fn set_bit(key: &str, offset: u64) -> SetBitRequest {
    SetBitRequest { key: key.into(), offset, value: true, ..Default::default() }
}

fn visit(key: &str, elements: &[String]) -> HyperLogLogServiceAddRequest {
    HyperLogLogServiceAddRequest {
        key: key.into(),
        elements: elements.into(),
        ..Default::default()
    }
}

fn place(key: &str, name: &str, point: Point) -> GeoServiceAddRequest {
    let position = Position { longitude: Some(point.longitude), latitude: Some(point.latitude) };
    let member = NewMember { name: name.into(), position: Some(position), ..Default::default() };
    GeoServiceAddRequest { key: key.into(), members: vec![member], ..Default::default() }
}

impl Caller {
    pub async fn call(&mut self, key: &str, call: Call<'_>) -> Result<()> {
        match self {
            Self::Client(client) => match call {
                Call::Append(value) => _ = client.stream().add(append(key, value)).await?,
                Call::SetBit(offset) => _ = client.bitmap().set_bit(set_bit(key, offset)).await?,
                Call::Visit(elements) => _ = client.hyperloglog().add(visit(key, elements)).await?,
                Call::Move(name, point) => _ = client.geo().add(place(key, name, point)).await?,
            },
            Self::Unary(channel) => Box::pin(unary(channel, key, call)).await?,
            Self::Resp(resp) => {
                let mut command;
                match call {
                    Call::Append(value) => {
                        command = cmd("XADD");
                        command.arg(key).arg("*").arg("v").arg(value)
                    }
                    Call::SetBit(offset) => {
                        command = cmd("SETBIT");
                        command.arg(key).arg(offset).arg("1")
                    }
                    Call::Visit(elements) => {
                        command = cmd("PFADD");
                        command.arg(key).arg(elements)
                    }
                    Call::Move(name, point) => {
                        command = cmd("GEOADD");
                        command.arg(key).arg(point.longitude).arg(point.latitude).arg(name)
                    }
                };
                resp.write_one::<Value>(command).await?.extract_error()?;
            }
            Self::Nats(nats) => {
                let Call::Append(value) = call else { unreachable!("JetStream has only a queue") };
                ensure!(nats.append(key, std::slice::from_ref(value)).await? == 1, "no ID came");
            }
        }
        Ok(())
    }
}

async fn unary(channel: &mut Channel, key: &str, call: Call<'_>) -> Result<()> {
    match call {
        Call::Append(value) => {
            _ = StreamServiceClient::new(channel).add(append(key, value)).await?
        }
        Call::SetBit(offset) => {
            BitmapServiceClient::new(channel).set_bit(set_bit(key, offset)).await?;
        }
        Call::Visit(elements) => {
            HyperLogLogServiceClient::new(channel).add(visit(key, elements)).await?;
        }
        Call::Move(name, point) => {
            GeoServiceClient::new(channel).add(place(key, name, point)).await?;
        }
    }
    Ok(())
}
