//! A time that went wrong is put right. The test's clock is believed at once, where a real one must
//! first have lasted.

use serde_json::{Value, json};

use crate::support::{Embedded, Resp, START_MS, until};

const YEAR_MS: i64 = 365 * 86_400_000;

/// Whether a deadline a minute after the start is still to come.
fn is_time_right(resp: &mut Resp) -> bool {
    resp.ask(&format!("SET probe 1 PXAT {}", START_MS + 60_000));
    resp.ask("DEL probe") == 1
}

async fn until_rewound(server: &Embedded) -> Resp {
    let mut resp = Resp::connect(server.resp);
    until("rewind", async || {
        server.call("Key/Count", json!({})).await;
        is_time_right(&mut resp)
    })
    .await;
    resp
}

fn add(key: &str, fields: Value) -> Value {
    let mut request = json!({"key": key, "entries": [{"fields": [{"text": "a"}]}]});
    request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    request
}

#[tokio::test(flavor = "multi_thread")]
async fn time_that_is_ahead_is_put_right_and_ids_keep_rising() {
    let mut server = Embedded::start().await;
    let mut resp = Resp::connect(server.resp);
    // More than a few records would free.
    resp.pipeline(&String::from_iter((0..2000).map(|key| format!("SET {{a}}{key} 1 EX 100\n"))));
    server.advance_ms(YEAR_MS);
    let ahead_ms = START_MS + YEAR_MS as u64;
    assert_eq!(resp.ask("XADD old * a b"), format!("{ahead_ms}-0"));
    server.advance_ms(-YEAR_MS);

    for round in 1..=2 {
        let mut resp = until_rewound(&server).await;
        assert_eq!(resp.ask("EXISTS {a}0 {a}1999"), 0);
        assert_eq!(resp.ask("DBSIZE"), 1);
        assert_eq!(resp.ask("XADD old * a b"), format!("{ahead_ms}-{round}"));
        assert_eq!(resp.ask("XADD new * a b"), format!("{START_MS}-0"));
        resp.ask("DEL new");
        server = server.restart().await;
    }
    server.call("Stream/Add", add("later", json!({"delay": "10s"}))).await;
    server.check("Stream/Length", json!({"key": "later"}), json!({"length": "0"})).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_directory_that_is_ahead_is_put_right_and_its_timers_come() {
    let ahead =
        Embedded::on(tempfile::TempDir::new().unwrap(), START_MS + YEAR_MS as u64, |_| {}).await;

    let policy = json!({"ack_deadline": "30s", "backoff": {"initial": "0s"}});
    ahead
        .call(
            "Stream/CreateGroup",
            json!({"key": "s", "group": "g", "create_stream": true, "policy": policy}),
        )
        .await;
    let mut resp = Resp::connect(ahead.resp);
    let id = resp.ask("XADD s IDMP producer 1 * a b");
    resp.ask("XREADGROUP GROUP g first STREAMS s >");
    ahead.call("Stream/Add", add("aging", json!({}))).await;
    ahead.call("Stream/Configure", json!({"key": "aging", "retention": {"max_age": "40s"}})).await;
    drop(resp);

    let server = Embedded::on(ahead.stop().await, START_MS, |_| {}).await;
    drop(until_rewound(&server).await);
    let server = server.restart().await;
    let mut resp = Resp::connect(server.resp);
    server.advance_ms(29_000);
    assert_eq!(resp.ask("XPENDING s g - + 1"), json!([[id, "first", 29_000, 1]]));
    assert_eq!(resp.ask("XADD s IDMP producer 1 * a b"), id);
    assert_eq!(resp.ask("XLEN aging"), 1);

    // The deadline, the age limit and the end of deduplication have all passed.
    server.advance_ms(100_000);
    assert_eq!(resp.ask("XREADGROUP GROUP g second STREAMS s >")[0][1][0][0], id);
    assert_eq!(resp.ask("XLEN aging"), 0);
    assert_ne!(resp.ask("XADD s IDMP producer 1 * a b"), id);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rewind_neither_brings_a_reply_back_nor_makes_one_last() {
    let server = Embedded::start().await;
    let count = async |server: &Embedded, id: &str| {
        let increment = json!({"bits": 32, "increment": 1});
        let request = json!({"key": "n", "operations": [increment], "request_id": id});
        server.call("Bitmap/Fields", request).await["results"][0]["value"].clone()
    };
    assert_eq!(count(&server, "before").await, "1");
    server.advance_ms(YEAR_MS);
    assert_eq!(count(&server, "ahead").await, "2");
    server.advance_ms(-YEAR_MS);
    until_rewound(&server).await;
    assert_eq!(count(&server, "before").await, "3");

    let server = server.restart().await;
    assert_eq!(count(&server, "ahead").await, "2");
    server.advance_ms(600_001);
    assert_eq!(count(&server, "ahead").await, "4");
}
