use anyhow::{Context, Result};
use fourfold::api::admin_service_client::AdminServiceClient as Admin;
use fourfold::api::bitmap_service_client::BitmapServiceClient as Bitmaps;
use fourfold::api::geo_service_client::GeoServiceClient as Geo;
use fourfold::api::hyper_log_log_service_client::HyperLogLogServiceClient as Sketches;
use fourfold::api::key_service_client::KeyServiceClient as Keys;
use fourfold::api::stream_service_client::StreamServiceClient as Streams;
use fourfold::api::*;
use fourfold_client::{Client, proto};
use futures_util::TryStreamExt;
use tonic::async_trait;
use tonic::transport::Channel;

use crate::data::Point;
use crate::store::{CONSUMER_ENTRIES, GROUP, Handler, Queue, REPLAY_ENTRIES, Store, Worker};

/// Plain stubs, and our client with pipelining for what is small.
pub struct Grpc(pub Channel, pub Client);

/// An acknowledgement of no more IDs is a small call.
const FEW_IDS: usize = 16;

fn value(entry: &Entry) -> &[u8] {
    entry.fields.iter().next().map_or(&[], |field| field.value.as_bytes())
}

pub fn position(point: Point) -> Position {
    Position { longitude: Some(point.longitude), latitude: Some(point.latitude) }
}

#[async_trait(?Send)]
impl Queue for Grpc {
    async fn append(&mut self, key: &str, values: &[String]) -> Result<usize> {
        let entry = |value: &String| NewEntry {
            fields: Fields::from_iter([Field::text("v", value)]),
            ..Default::default()
        };
        let entries = values.iter().map(entry).collect();
        let request = StreamServiceAddRequest { key: key.into(), entries, ..Default::default() };
        Ok(Streams::new(&mut self.0).add(request).await?.get_ref().ids.len())
    }

    async fn length(&mut self, key: &str) -> Result<usize> {
        let request = StreamServiceLengthRequest { key: key.into() };
        Ok(Streams::new(&mut self.0).length(request).await?.get_ref().length() as usize)
    }

    async fn replay(&mut self, key: &str, handle: Handler<'_>) -> Result<()> {
        let streams = vec![Cursor { key: key.into(), after: "0".into() }];
        let request =
            ReadRequest { streams, batch_size: REPLAY_ENTRIES as u64, ..Default::default() };
        let mut frames = Streams::new(&mut self.0).read(request).await?.into_inner();
        loop {
            let frame = frames.message().await?.context("the replay ended")?;
            if !frame
                .batches
                .iter()
                .flat_map(|batch| &batch.entries)
                .all(|entry| handle(value(entry)))
            {
                return Ok(());
            }
        }
    }

    async fn create_group(&mut self, key: &str) -> Result<()> {
        let request = CreateGroupRequest {
            key: key.into(),
            group: GROUP.into(),
            create_stream: true,
            ..Default::default()
        };
        Ok(Streams::new(&mut self.0).create_group(request).await.map(drop)?)
    }

    async fn consume(
        &mut self,
        key: &str,
        name: &str,
        handle: Worker<'_>,
        acknowledged: &dyn Fn(usize),
    ) -> Result<()> {
        let request = ReadGroupRequest {
            keys: vec![key.into()],
            group: GROUP.into(),
            consumer: name.into(),
            max_in_flight: CONSUMER_ENTRIES as u64,
            ..Default::default()
        };
        let frames = Streams::new(&mut self.0).read_group(request).await?.into_inner();
        let acknowledge = async |frame: ReadGroupResponse| {
            for batch in frame.batches {
                batch.entries.iter().for_each(|entry| handle(value(entry)));
                let ids = batch.entries.iter().map(|entry| entry.id.as_str().into()).collect();
                let key = batch.key;
                let group = GROUP.into();
                let count = if batch.entries.len() <= FEW_IDS {
                    let request = proto::AckRequest { key, group, ids, ..Default::default() };
                    self.1.stream().ack(request).await?.acknowledged()
                } else {
                    let request = AckRequest { key, group, ids, ..Default::default() };
                    Streams::new(self.0.clone()).ack(request).await?.get_ref().acknowledged()
                };
                acknowledged(count as usize);
            }
            Ok(())
        };
        frames.err_into().try_for_each_concurrent(None, |frame| acknowledge(frame)).await
    }

    async fn delete(&mut self, key: &str) -> Result<()> {
        let request = KeyServiceDeleteRequest { keys: vec![key.into()], ..Default::default() };
        Ok(Keys::new(&mut self.0).delete(request).await.map(drop)?)
    }
}

#[async_trait(?Send)]
impl Store for Grpc {
    async fn set_bytes(&mut self, key: &str, bytes: Vec<u8>) -> Result<()> {
        for data in bytes.chunks(16 << 20) {
            let request =
                WriteBytesRequest { key: key.into(), data: data.into(), ..Default::default() };
            Bitmaps::new(&mut self.0).write_bytes(request).await?;
        }
        Ok(())
    }

    async fn set_bits(&mut self, key: &str, offsets: Vec<u64>) -> Result<usize> {
        let request =
            SetBitsRequest { key: key.into(), offsets, value: true, ..Default::default() };
        let reply = Bitmaps::new(&mut self.0).set_bits(request).await?;
        Ok(reply.get_ref().previous.iter().filter(|&&was_set| !was_set).count())
    }

    async fn count_bits(&mut self, key: &str) -> Result<usize> {
        let request = BitmapServiceCountRequest { key: key.into(), range: None };
        Ok(Bitmaps::new(&mut self.0).count(request).await?.get_ref().count() as usize)
    }

    async fn count_common_bits(&mut self, keys: &[String], store: bool) -> Result<usize> {
        let operation = BitOperation::And.into();
        let destination = store.then(|| "result".into());
        let request =
            CombineRequest { operation, keys: keys.into(), destination, ..Default::default() };
        Ok(Bitmaps::new(&mut self.0).combine(request).await?.get_ref().count() as usize)
    }

    async fn add_elements(&mut self, key: &str, elements: Vec<String>) -> Result<()> {
        let request = HyperLogLogServiceAddRequest {
            key: key.into(),
            elements: Elements::from_iter(elements),
            ..Default::default()
        };
        Ok(Sketches::new(&mut self.0).add(request).await.map(drop)?)
    }

    async fn count_distinct(&mut self, keys: &[String]) -> Result<usize> {
        let request = HyperLogLogServiceCountRequest { keys: keys.into() };
        Ok(Sketches::new(&mut self.0).count(request).await?.get_ref().count() as usize)
    }

    async fn place(&mut self, key: &str, members: Vec<(String, Point)>) -> Result<usize> {
        let member = |(name, point)| NewMember {
            name,
            position: Some(position(point)),
            ..Default::default()
        };
        let members = members.into_iter().map(member).collect();
        let request = GeoServiceAddRequest { key: key.into(), members, ..Default::default() };
        Ok(Geo::new(&mut self.0).add(request).await?.get_ref().added() as usize)
    }

    async fn search(&mut self, key: &str, center: Point, limit: usize) -> Result<Vec<String>> {
        let mut request = SearchRequest {
            key: key.into(),
            center: Some(search_request::Center::FromPosition(position(center))),
            shape: Some(search_request::Shape::Radius(5000.0)),
            limit: limit as u64,
            ..Default::default()
        };
        let mut names = Vec::new();
        loop {
            let page = Geo::new(&mut self.0).search(request.clone()).await?.into_inner();
            names.extend(page.matches.into_iter().map(|found| found.name));
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                return Ok(names);
            }
        }
    }

    async fn checkpoint(&mut self) -> Result<()> {
        self.settle().await
    }

    async fn settle(&mut self) -> Result<()> {
        Ok(Admin::new(&mut self.0).checkpoint(CheckpointRequest {}).await.map(drop)?)
    }
}
