//! A nested combination gives what the same steps through scratch keys do.

use prost::encoding::{WireType, encode_key, encode_varint};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::support::{Embedded, reason_of};

const KEYS: [&str; 5] = ["byte", "page", "pages", "sketch", "missing"];

/// A random combination, whose result `steps` leave in the key that is returned with it.
fn combination(random: &mut impl Rng, depth: u32, steps: &mut Vec<Value>) -> (Value, String) {
    let names = ["AND", "OR", "XOR", "NOT", "NOT", "DIFF", "DIFF1", "ANDOR", "ONE", "AT_LEAST"];
    let name = *names.choose(random).unwrap();
    let mut operands = Vec::new();
    let mut keys = Vec::new();
    for _ in 0..if name == "NOT" { 1 } else { random.random_range(2..4) } {
        if depth > 1 && random.random() {
            let (nested, key) = combination(random, depth - 1, steps);
            operands.push(json!({"combination": nested}));
            keys.push(key);
        } else {
            let key = *KEYS.choose(random).unwrap();
            operands.push(json!({"key": key}));
            keys.push(key.into());
        }
    }
    let operation = format!("BIT_OPERATION_{name}");
    let at_least = if name == "AT_LEAST" { 2 } else { 0 };
    let scratch = format!("scratch:{}", steps.len());
    steps.push(json!({"bitmap_combine": {"operation": operation, "at_least": at_least, "keys": keys, "destination": scratch}}));
    (json!({"operation": operation, "at_least": at_least, "operands": operands}), scratch)
}

#[tokio::test]
async fn counting_listing_and_storing_agree_with_scratch_keys() {
    let server = Embedded::start().await;
    let random = &mut ChaCha8Rng::seed_from_u64(15);
    for (key, bits) in [("byte", 8), ("page", 65_536), ("pages", 150_000)] {
        let offsets = Vec::from_iter((0..3 + bits / 30).map(|_| random.random_range(0..bits)));
        server.call("Bitmap/SetBits", json!({"key": key, "offsets": offsets, "value": true})).await;
    }
    server.call("HyperLogLog/Add", json!({"key": "sketch", "elements": KEYS})).await;
    for _ in 0..60 {
        let mut steps = Vec::new();
        let (mut nested, scratch) = combination(random, 4, &mut steps);
        let results = server.call("Batch/Execute", json!({"commands": steps})).await;
        let summary = &results["results"][steps.len() - 1]["bitmap_combine"];
        assert_eq!(&server.call("Bitmap/Combine", nested.clone()).await, summary, "{nested}");

        let start = [0, 65_500, 149_000].choose(random).unwrap();
        let of_nested = json!({"combination": nested, "start": start, "limit": 200});
        let of_scratch = json!({"key": scratch, "start": start, "limit": 200});
        let listed = server.call("Bitmap/ListBits", of_nested).await;
        assert_eq!(listed, server.call("Bitmap/ListBits", of_scratch).await, "{nested}");

        nested["destination"] = "stored".into();
        assert_eq!(&server.call("Bitmap/Combine", nested.clone()).await, summary, "{nested}");
        let stored = server.call("Bitmap/GetBytes", json!({"key": "stored"})).await;
        assert!(
            stored == server.call("Bitmap/GetBytes", json!({"key": scratch})).await,
            "{nested}"
        );
    }
}

fn or(operands: Vec<Value>) -> Value {
    json!({"operation": "BIT_OPERATION_OR", "operands": operands})
}

fn nested(inner: Value) -> Value {
    json!({"combination": inner})
}

#[tokio::test]
async fn the_limits_are_as_stated_and_a_fault_has_its_path() {
    let server = Embedded::start().await;
    server.call("Bitmap/SetBit", json!({"key": "a", "offset": 3, "value": true})).await;
    let keys = |count| or(vec![json!({"key": "a"}); count]);
    let deep = |depth| (1..depth).fold(keys(1), |inner, _| or(vec![nested(inner)]));
    let wide = |count, each| or(vec![nested(keys(each)); count]);
    for request in [deep(8), wide(256, 15)] {
        server.check("Bitmap/Combine", request, json!({"count": "1"})).await;
    }
    let too_large = [
        (deep(9), "operands has combinations that are 9 deep, over the limit of 8"),
        (wide(257, 1), "operands has 257 combinations, over the limit of 256"),
        (wide(1, 4096), "operands has 4097 items, over the limit of 4096"),
    ];
    let not = json!({"operation": "BIT_OPERATION_NOT", "keys": ["a", "b"]});
    let both = json!({"operation": "BIT_OPERATION_OR", "keys": ["a"], "operands": [{"key": "a"}]});
    let invalid = [
        (both, "operands cannot go with keys"),
        (or(vec![json!({})]), "operands[0].key or combination is required"),
        (
            or(vec![json!({"key": "a"}), nested(not)]),
            "operands[1].combination.keys has 2, and BIT_OPERATION_NOT takes exactly 1",
        ),
    ];
    for (cases, reason) in [(too_large, "TOO_LARGE"), (invalid, "INVALID_ARGUMENT")] {
        for (request, message) in cases {
            let status = server.refused("Bitmap/Combine", request.clone(), reason).await;
            assert_eq!(status.message(), message);
            let status = server.refused("Bitmap/ListBits", nested(request), reason).await;
            assert_eq!(status.message(), format!("combination.{message}"));
        }
    }
}

#[tokio::test]
async fn nesting_of_any_depth_is_refused_in_a_few_words() {
    let server = Embedded::start().await;
    let within = |tag, inner: Vec<u8>| {
        let mut outer = Vec::new();
        encode_key(tag, WireType::LengthDelimited, &mut outer);
        encode_varint(inner.len() as u64, &mut outer);
        [outer, inner].concat()
    };
    // The decoder stops at 100 messages, and each level is a Combination and an Operand.
    for levels in [49, 50, 51, 10_000] {
        let combination = (0..levels).fold(Vec::new(), |inner, _| within(4, within(2, inner)));
        let request = within(2, combination).into();
        let status = server.try_raw("Bitmap/ListBits", request).await.unwrap_err();
        assert_eq!(reason_of(&status), "TOO_LARGE", "{status}");
        assert!(status.message().contains(" deep, ") && status.message().len() < 120, "{status}");
    }
}
