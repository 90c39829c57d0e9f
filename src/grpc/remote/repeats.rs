//! Whether a call may be sent again when its outcome is unknown, as the protos declare it.

use std::sync::LazyLock;

use bytes::Bytes;
use foldhash::HashMap;
use prost::Message;
use prost_types::method_options::IdempotencyLevel;
use prost_types::{FileDescriptorSet, MethodDescriptorProto};
use ring::rand::{SystemRandom, generate};

use crate::api::schema::Rpc;
use crate::api::{DESCRIPTORS, ExecuteRequest, TransactRequest};
use crate::engine::{Effect, Handler};
use crate::format::proposal::Action;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Repeat {
    /// The call changes nothing.
    Read,
    /// It takes effect once, however often it is sent.
    Safe,
    Unsafe,
}

struct Method {
    level: IdempotencyLevel,
    /// The number of its request's `request_id`.
    id_field: Option<u32>,
}

/// By names such as "AdminService/Status".
static METHODS: LazyLock<HashMap<String, Method>> = LazyLock::new(|| {
    let files = FileDescriptorSet::decode(DESCRIPTORS).expect("the build wrote them").file;
    let describe = |method: &MethodDescriptorProto| {
        let mut messages = files.iter().flat_map(|file| &file.message_type);
        let request = messages.find(|it| method.input_type().rsplit('.').next() == Some(it.name()));
        let id = request.and_then(|it| it.field.iter().find(|field| field.name() == "request_id"));
        Method {
            level: method.options.as_ref().map(|it| it.idempotency_level()).unwrap_or_default(),
            id_field: id.map(|field| field.number() as u32),
        }
    };
    let mut methods = HashMap::default();
    for service in files.iter().flat_map(|file| &file.service) {
        for method in &service.method {
            methods.insert(format!("{}/{}", service.name(), method.name()), describe(method));
        }
    }
    methods
});

/// Gives a write a `request_id`, unless it has one.
pub fn prepare(rpc: &str, request: Vec<u8>) -> (Repeat, Bytes) {
    let method = &METHODS[rpc];
    if method.level == IdempotencyLevel::NoSideEffects || only_reads(rpc, &request) {
        return (Repeat::Read, request.into());
    }
    let random = generate::<[u8; 16]>(&SystemRandom::new()).ok();
    match method.id_field.zip(random) {
        Some((field, random)) => {
            // Of two values of a field the later counts, so the request's own ID does.
            let mut with_id = Vec::new();
            prost::encoding::string::encode(field, &hex::encode(random.expose()), &mut with_id);
            with_id.extend(request);
            (Repeat::Safe, with_id.into())
        }
        None if method.level == IdempotencyLevel::Idempotent => (Repeat::Safe, request.into()),
        None => (Repeat::Unsafe, request.into()),
    }
}

/// With an ID, even a read would be logged.
fn only_reads(rpc: &str, request: &[u8]) -> bool {
    let action = match rpc {
        "BatchService/Execute" => ExecuteRequest::decode(request).ok().map(Action::Batch),
        "BatchService/Transact" => TransactRequest::decode(request).ok().map(Action::Transaction),
        _ => Rpc::at(&format!("/fourfold.v1.{rpc}"))
            .and_then(|rpc| rpc.decode_command?(request).ok())
            .map(|command| Action::Command(command.into())),
    };
    action.is_some_and(|action| action.effect() == Effect::Read)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{AckRequest, ListGroupsRequest};

    #[test]
    fn a_write_gets_an_id_of_its_own_and_a_read_none() {
        let ack = AckRequest { key: "s".into(), ..Default::default() };
        let id_of = |ack: &AckRequest| {
            let (repeat, sent) = prepare("StreamService/Ack", ack.encode_to_vec());
            assert_eq!(repeat, Repeat::Safe);
            AckRequest::decode(sent).unwrap().request_id
        };
        assert_ne!(id_of(&ack), id_of(&ack));
        assert_eq!(id_of(&AckRequest { request_id: "own".into(), ..ack.clone() }), "own");

        let batch = |command| {
            let batch = ExecuteRequest { commands: vec![command], ..Default::default() };
            let (repeat, sent) = prepare("BatchService/Execute", batch.encode_to_vec());
            (repeat, ExecuteRequest::decode(sent).unwrap().request_id.len())
        };
        assert_eq!(batch(ack.into()), (Repeat::Safe, 32));
        assert_eq!(batch(ListGroupsRequest::default().into()), (Repeat::Read, 0));
        assert_eq!(prepare("StreamService/ReadGroup", Vec::new()).0, Repeat::Unsafe);
    }
}
