//! Scripts, through the translator, the engine and the reply's encoder.

#![no_main]

mod engine;

use fourfold::redis::{Protocol, split_line, translate};

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    let engine = engine::new();
    for words in script.split(|&byte| byte == b'\n').flat_map(split_line) {
        if let Ok(plan) = translate(&words.iter().map(Vec::as_slice).collect::<Vec<_>>()) {
            let mut reply = Vec::new();
            plan.render
                .value(engine::run(&engine, plan.command))
                .encode(Protocol::Resp3, &mut reply);
            assert!(reply.ends_with(b"\r\n"));
        }
    }
});
