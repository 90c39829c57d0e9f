//! Typed gRPC calls written as JSON, the way grpcurl shows them, on a client with default limits.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::LazyLock;

use bytes::{Buf, BufMut, Bytes};
use prost::Message;
use prost_reflect::{
    DescriptorPool, DynamicMessage, MessageDescriptor, MethodDescriptor, SerializeOptions,
};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;
use tonic::{Request, Status, Streaming};
use tonic_types::StatusExt;

use super::{soon, until};

pub static API: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(fourfold::api::DESCRIPTORS).unwrap());

/// A message of `fourfold.v1`, from its JSON.
pub fn typed<M: Message + Default>(name: &str, json: Value) -> M {
    let message = API.get_message_by_name(&format!("fourfold.v1.{name}")).unwrap();
    M::decode(encode(message, &json)).unwrap()
}

fn encode(message: MessageDescriptor, json: &Value) -> Bytes {
    let message = DynamicMessage::deserialize(message, json);
    message.unwrap_or_else(|error| panic!("{error} in {json}")).encode_to_vec().into()
}

fn decode(message: MessageDescriptor, bytes: Bytes) -> Value {
    let options = SerializeOptions::new().use_proto_field_name(true);
    let message = DynamicMessage::decode(message, bytes).unwrap();
    message.serialize_with_options(serde_json::value::Serializer, &options).unwrap()
}

/// An object may have more fields than expected. One that is expected to be null must be absent.
pub fn matches(found: &Value, expected: &Value) -> bool {
    match (found, expected) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().all(|(name, it)| matches(&found[name], it))
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| matches(a, b))
        }
        (Value::Number(a), Value::Number(b)) => {
            (a.as_f64().unwrap() - b.as_f64().unwrap()).abs() < 1e-4
        }
        _ => found == expected,
    }
}

#[track_caller]
pub fn assert_matches(found: &Value, expected: &Value) {
    assert!(matches(found, expected), "\n   found: {found}\nexpected: {expected}");
}

#[derive(Clone)]
pub struct Client {
    pub channel: Channel,
    pub headers: MetadataMap,
}

impl Client {
    pub async fn connect(address: SocketAddr) -> Self {
        let endpoint = Channel::from_shared(format!("http://{address}")).unwrap();
        Self::over(endpoint.connect().await.unwrap())
    }

    pub fn over(channel: Channel) -> Self {
        Self { channel, headers: MetadataMap::new() }
    }

    pub fn with_header(&self, name: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.insert(name, value.parse().unwrap());
        client
    }

    pub fn with_token(&self, token: &str) -> Self {
        self.with_header("authorization", &format!("Bearer {token}"))
    }

    /// `method` is as short as "Bitmap/SetBit".
    pub async fn try_call(&self, method: &str, request: Value) -> Result<Value, Status> {
        self.try_raw(method, encode(describe(method).input(), &request)).await
    }

    pub async fn try_raw(&self, method: &str, request: Bytes) -> Result<Value, Status> {
        let mut frames = self.try_open(method, request).await?;
        let reply = frames.try_next().await?.expect("a reply");
        frames.try_next().await.map(|_| reply)
    }

    pub async fn call(&self, method: &str, request: Value) -> Value {
        self.try_call(method, request).await.unwrap_or_else(|status| panic!("{method}: {status}"))
    }

    pub async fn check(&self, method: &str, request: Value, expected: Value) {
        assert_matches(&self.call(method, request).await, &expected);
    }

    /// Expects a refusal with this reason, and returns it.
    pub async fn refused(&self, method: &str, request: Value, reason: &str) -> Status {
        let status = match self.try_call(method, request.clone()).await {
            Ok(reply) => panic!("{method} {request:.300} gave {reply}"),
            Err(status) => status,
        };
        assert_eq!(reason_of(&status), reason, "{method}: {status}");
        status
    }

    pub async fn open(&self, method: &str, request: Value) -> Frames {
        self.try_subscribe(method, request).await.unwrap()
    }

    pub async fn try_subscribe(&self, method: &str, request: Value) -> Result<Frames, Status> {
        self.try_open(method, encode(describe(method).input(), &request)).await
    }

    /// Opens a subscription, and waits for its first frame.
    pub async fn subscribe(&self, method: &str, request: Value) -> Frames {
        let mut frames = self.open(method, request).await;
        assert_matches(&frames.next().await, &json!({"batches": null}));
        frames
    }

    /// Runs a rebalance to its end, and gives the steps that it made.
    pub async fn try_rebalance(&self, partitions: u32) -> Result<Vec<Value>, Status> {
        let mut frames =
            self.try_subscribe("Cluster/Rebalance", json!({"partitions": partitions})).await?;
        let mut done = Vec::new();
        while let Some(frame) = frames.try_next().await? {
            done.extend(frame.get("done").cloned());
        }
        Ok(done)
    }

    pub async fn rebalance(&self, partitions: u32) -> Vec<Value> {
        self.try_rebalance(partitions).await.unwrap()
    }

    pub async fn until_subscriptions(&self, count: usize) {
        let status = || self.call("Admin/Status", json!({}));
        let count = count.to_string();
        until("such count", async || status().await["subscriptions"] == count).await;
    }

    /// Adds an entry with one field for each ID.
    pub async fn append(&self, key: &str, ids: impl IntoIterator<Item = impl ToString>) {
        let entry = |id: String| json!({"id": id, "fields": [{"name": "id", "text": id}]});
        let entries: Vec<Value> = ids.into_iter().map(|id| entry(id.to_string())).collect();
        self.call("Stream/Add", json!({"key": key, "entries": entries})).await;
    }

    pub async fn pipeline(&self) -> Pipeline {
        let (sender, frames) = mpsc::unbounded_channel();
        let frames = UnboundedReceiverStream::new(frames);
        let request = Request::from_parts(self.headers.clone(), Default::default(), frames);
        let mut grpc = tonic::client::Grpc::new(self.channel.clone());
        grpc.ready().await.unwrap();
        let path = "/fourfold.v1.BatchService/Pipeline".parse().unwrap();
        let stream =
            soon("response", grpc.streaming(request, path, Raw)).await.unwrap().into_inner();
        let frames = Frames { stream, message: describe("Batch/Pipeline").output() };
        Pipeline { sender, frames }
    }

    async fn try_open(&self, method: &str, request: Bytes) -> Result<Frames, Status> {
        let method = describe(method);
        let path = format!("/{}/{}", method.parent_service().full_name(), method.name());
        let mut grpc = tonic::client::Grpc::new(self.channel.clone());
        let call = async {
            loop {
                grpc.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
                let headers = self.headers.clone();
                let request = Request::from_parts(headers, Default::default(), request.clone());
                match grpc.server_streaming(request, path.parse().unwrap(), Raw).await {
                    Err(status) if was_never_sent(&status) => {}
                    response => return response,
                }
            }
        };
        Ok(Frames { stream: soon("response", call).await?.into_inner(), message: method.output() })
    }
}

/// A node with no majority sends GOAWAY. That fails the calls which it has not taken: in hyper if they
/// were still in its queue, and otherwise in h2. Other gRPC libraries send them again by themselves.
pub fn was_never_sent(status: &Status) -> bool {
    let is_turned_away = |error: &h2::Error| {
        error.is_go_away() && error.is_remote() && error.reason() == Some(h2::Reason::NO_ERROR)
    };
    anyhow::Chain::new(status).any(|cause| {
        cause.downcast_ref().is_some_and(hyper::Error::is_canceled)
            || cause.downcast_ref().is_some_and(is_turned_away)
    })
}

fn describe(method: &str) -> MethodDescriptor {
    let (service, name) = method.split_once('/').unwrap();
    let service = API.get_service_by_name(&format!("fourfold.v1.{service}Service")).unwrap();
    service.methods().find(|method| method.name() == name).unwrap()
}

pub fn reason_of(status: &Status) -> String {
    status.get_details_error_info().map(|info| info.reason).unwrap_or_default()
}

pub struct Frames {
    stream: Streaming<Bytes>,
    message: MessageDescriptor,
}

impl Frames {
    pub async fn try_next(&mut self) -> Result<Option<Value>, Status> {
        let frame = soon("frame", self.stream.message()).await?;
        Ok(frame.map(|bytes| decode(self.message.clone(), bytes)))
    }

    pub async fn next(&mut self) -> Value {
        self.try_next().await.unwrap().expect("another frame")
    }

    /// Exactly this many entries, from however many frames.
    pub async fn entries(&mut self, count: usize) -> Vec<Value> {
        let mut entries = Vec::new();
        while entries.len() < count {
            let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
            entries.extend(
                list(&self.next().await["batches"]).iter().flat_map(|it| list(&it["entries"])),
            );
        }
        assert_eq!(entries.len(), count, "{entries:?}");
        entries
    }

    pub async fn ids(&mut self, count: usize) -> Vec<String> {
        self.entries(count).await.iter().map(|it| it["id"].as_str().unwrap().into()).collect()
    }

    /// Expects the stream to end with no further entry. Returns the reason, which is empty for OK.
    pub async fn end(mut self) -> String {
        loop {
            match self.try_next().await {
                Ok(Some(frame)) => assert_matches(&frame, &json!({"batches": null})),
                Ok(None) => return String::new(),
                Err(status) => return format!("{:?} {}", status.code(), reason_of(&status)),
            }
        }
    }
}

pub struct Pipeline {
    /// Takes encoded frames. Dropping it closes the client's side.
    pub sender: mpsc::UnboundedSender<Bytes>,
    pub frames: Frames,
}

impl Pipeline {
    /// One frame, with these `TaggedCommand`s.
    pub fn send(&self, commands: impl IntoIterator<Item = Value>) {
        let frame = json!({"commands": Vec::from_iter(commands)});
        self.sender.send(encode(describe("Batch/Pipeline").input(), &frame)).unwrap();
    }

    /// Exactly this many replies, by tag.
    pub async fn replies(&mut self, count: usize) -> BTreeMap<u64, Value> {
        let mut replies = BTreeMap::new();
        while replies.len() < count {
            for result in self.frames.next().await["results"].as_array().unwrap() {
                let tag = result["tag"].as_str().map_or(0, |it| it.parse().unwrap());
                assert_eq!(replies.insert(tag, result["reply"].clone()), None);
            }
        }
        assert_eq!(replies.len(), count);
        replies
    }
}

/// Messages that are encoded already.
struct Raw;

impl Codec for Raw {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put(message);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
