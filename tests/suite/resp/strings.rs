//! Counters, and the commands on many keys.

use serde_json::{Value, json};

use super::error;
use crate::support::{Embedded, Resp, Standalone};

#[test]
fn counters_keep_their_expiry_and_survive_a_kill() {
    let server = Standalone::start(&[]);
    let script =
        "SETEX n 9000 41\nINCR n\nINCRBYFLOAT f 0.1\nINCRBYFLOAT f 0.2\nINCRBYFLOAT g 5000.1";
    assert_eq!(json!(server.resp().pipeline(script)), json!(["OK", 42, "0.1", "0.3", "5000.1"]));
    let server = server.restart();
    let mut resp = server.resp();
    assert_eq!(resp.ask("MGET n f none"), json!(["42", "0.3", null]));
    assert!(resp.ask("TTL n").as_i64() > Some(8000));
    assert_eq!(resp.ask("INCRBYFLOAT f -0.3"), "0");
    assert_eq!(resp.pipeline("SET big 9007199254740993\nINCRBYFLOAT big 2")[1], "9007199254740995");
}

#[tokio::test]
async fn a_repeated_increment_counts_once() {
    let server = Standalone::start(&[]);
    let client = server.client().await;
    let request = json!({"key": "n", "integer": -3, "ttl": "90s", "request_id": "r"});
    for _ in 0..2 {
        assert_eq!(client.call("Bitmap/Increment", request.clone()).await["integer"], "-3");
    }
    assert!(server.resp().ask("TTL n").as_i64() > Some(0));
}

#[test]
fn getdel_makes_room_at_the_memory_limit() {
    let server = Standalone::start(&["--max-memory", "1KiB"]);
    let mut resp = server.resp();
    let value = "x".repeat(10_000);
    resp.ask(&format!("SET big {value}"));
    assert!(error(&resp.ask("INCR n")).starts_with("OOM"));
    assert_eq!(resp.ask("GETDEL big"), value);
    assert_eq!(resp.pipeline("EXISTS big\nINCR n"), [0, 1]);
}

#[test]
fn no_mget_sees_half_of_an_mset() {
    let server = Standalone::start(&[]);
    let mut writer = server.resp();
    let mut reader = server.resp();
    std::thread::scope(|scope| {
        scope.spawn(|| (0..200).for_each(|n| _ = writer.ask(&format!("MSET a {n} b {n} c {n}"))));
        for _ in 0..400 {
            let values = reader.ask("MGET a b c");
            assert!(values[0] == values[1] && values[1] == values[2], "{values}");
        }
    });
    let long_key = "k".repeat(5000);
    assert!(error(&writer.ask(&format!("MSET d 1 {long_key} 2"))).contains("over the limit"));
    assert_eq!(writer.ask("EXISTS d"), 0);
}

fn add_keys(resp: &mut Resp, count: usize) {
    let pairs = String::from_iter((0..count).map(|n| format!(" k{n} v")));
    assert_eq!(resp.ask(&format!("MSET{pairs}")), "OK");
}

#[test]
fn keys_gives_each_key_once_however_many_pages_that_takes() {
    let server = Standalone::start(&[]);
    let mut resp = server.resp();
    add_keys(&mut resp, 20_000);
    let mut expected = Vec::from_iter((0..20_000).step_by(10).map(|n| format!("k{n}")));
    expected.sort();
    let sorted = |keys: &Value| {
        let mut keys: Vec<String> = serde_json::from_value(keys.clone()).unwrap();
        keys.sort();
        keys
    };
    assert_eq!(sorted(&resp.pipeline("SET a 1\nKEYS k*0\nSET b 1")[1]), expected);
    assert_eq!(sorted(&server.cli_json("KEYS k*0")[0]), expected);
    assert!(error(&resp.pipeline("MULTI\nKEYS a\nEXEC")[2][0]).contains("too many keys"));
    assert_eq!(resp.pipeline("FLUSHALL\nMULTI\nSET a 1\nKEYS *\nEXEC")[4], json!(["OK", ["a"]]));
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_and_mget_stay_within_the_limits() {
    let server = Embedded::with(|it| {
        it.unpaged_reply_bytes = 200_000;
        it.largest_request_bytes = 1_000_000;
    })
    .await;
    let mut resp = Resp::connect(server.resp);
    let long_names = String::from_iter((0..100).map(|n| format!("SET {n:04000} v\n")));
    resp.pipeline(&long_names);
    assert!(error(&resp.ask("KEYS *")).contains("use SCAN"));
    assert!(error(&resp.ask(&format!("MGET{}", " k".repeat(5000)))).contains("1000000"));
    resp.ask("SETRANGE big 150000 x");
    assert!(error(&resp.ask("MGET big big")).contains("too large"));
}
