//! RESP replies of many pages: whole, from one moment, and never all in memory.

use serde_json::json;

use crate::support::{Embedded, Resp};

#[tokio::test(flavor = "multi_thread")]
async fn a_reply_that_goes_out_in_pages_is_the_one_that_a_transaction_gets_whole() {
    let server = Embedded::start().await;
    let mut resp = Resp::connect(server.resp);
    resp.pipeline("XGROUP CREATE s g 0 MKSTREAM\nSETRANGE b 3000000 end");
    for item in 0..700 {
        let name = format!("{item:0>4000}");
        resp.pipeline(&format!(
            "GEOADD z 13.{item} 52 {name}\nXADD s * f {name}\nXREADGROUP GROUP g {name} STREAMS s >"
        ));
    }
    let reads = [
        "GET b",
        "GETRANGE b 5 -2",
        "GEOSEARCH z FROMLONLAT 13 52 BYRADIUS 500 km DESC WITHDIST WITHCOORD",
        "GEOSEARCH z FROMLONLAT 13 52 BYRADIUS 500 km COUNT 600 ANY",
        "ZRANGE z 0 -1 WITHSCORES",
        "ZRANGE z +inf -inf BYSCORE REV LIMIT 3 600",
        "XRANGE s - +",
        "XREVRANGE s + - COUNT 600",
        "XPENDING s g - + 600",
        "XPENDING s g",
        "XINFO CONSUMERS s g",
        "XINFO STREAM s FULL COUNT 0",
        "XREAD STREAMS s 0",
    ];
    for protocol in [2, 3] {
        resp.ask(&format!("HELLO {protocol}"));
        for read in reads {
            resp.send(&format!("{read}\nMULTI\n{read}\nEXEC"));
            let frames = Vec::from_iter((0..4).map(|_| resp.read()));
            let alone = format!("{:?}", frames[0]);
            assert!(alone.len() > 2 << 20, "{read}: {alone:.100}");
            assert!(format!("{:?}", frames[3]) == format!("*[{alone}]"), "{read}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_reply_takes_a_page_of_memory_and_ignores_later_writes() {
    let server = Embedded::start().await;
    let entry = json!({"fields": [{"text": "v".repeat(500_000)}]});
    server.call("Stream/Add", json!({"key": "s", "entries": vec![entry; 40]})).await;
    let mut resp = Resp::connect(server.resp);
    resp.ask("SETRANGE b 19999999 x");
    let mut readers = ["XRANGE s - +", "GET b"].map(|read| {
        let mut reader = Resp::connect(server.resp);
        reader.send(read);
        reader.peek();
        reader
    });
    let status = server.call("Admin/Status", json!({})).await;
    assert!(status["in_flight_bytes"].as_str().unwrap().parse::<u64>().unwrap() < 6 << 20);

    resp.pipeline("XTRIM s MAXLEN 1\nXADD s * f v\nSETRANGE b 19999999 y\nFLUSHALL");
    server.call("Admin/Checkpoint", json!({})).await;
    assert_eq!(readers[0].read().json().as_array().unwrap().len(), 40);
    let string = readers[1].read().json();
    assert!(string.as_str().is_some_and(|it| it.len() == 20_000_000 && it.ends_with('x')));
}
