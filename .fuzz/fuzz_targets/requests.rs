//! Protobuf requests, through the engine. Every reply must decode again.

#![no_main]

mod engine;

use fourfold::api::{ExecuteRequest, Reply};
use prost::Message;

libfuzzer_sys::fuzz_target!(|encoded: &[u8]| {
    let engine = engine::new();
    for command in ExecuteRequest::decode(encoded).unwrap_or_default().commands {
        let reply = Reply { response: engine::run(&engine, command).ok() };
        Reply::decode(&reply.encode_to_vec()[..]).unwrap();
    }
});
