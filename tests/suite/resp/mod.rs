//! The RESP listener: pipelines, transactions, blocking and bad frames.

mod bit_ranges;
mod server;
mod strings;
mod sweeps;
mod totals;

use fourfold::redis::COMMANDS;
use serde_json::{Value, json};

use crate::support::{Embedded, Resp, Standalone};

fn error(reply: &Value) -> &str {
    reply["error"].as_str().unwrap_or_else(|| panic!("{reply} is not an error"))
}

async fn records(server: &Standalone) -> u64 {
    let status = server.client().await.call("Admin/Status", json!({})).await;
    status["applied_index"].as_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_pipeline_shares_syncs_and_survives_a_kill() {
    let server = Standalone::start(&[]);
    let replies = server.resp().pipeline(&"XADD s * a b\nXLEN s\nXADD s bad a b\n".repeat(300));
    for (count, replies) in (1..).zip(replies.chunks(3)) {
        assert!(replies[0].is_string() && replies[1] == count && replies[2]["error"].is_string());
    }
    assert!(records(&server).await < 10);
    assert_eq!(server.restart().resp().ask("XLEN s"), 300);
}

#[test]
fn a_client_may_send_a_long_pipeline_before_it_reads() {
    let server = Standalone::start(&[]);
    let value = "v".repeat(10_000);
    let replies = server.resp().pipeline(&format!("ECHO {value}\n").repeat(3000));
    assert!(replies.iter().all(|reply| *reply == value));
}

#[test]
fn a_transaction_runs_whole_or_not_at_all() {
    let server = Standalone::start(&[]);
    let mut resp = server.resp();
    let mut other = server.resp();
    let queued =
        resp.pipeline("MULTI\nSETBIT a 1 1\nXLEN a\nSETBIT a x 1\nXREAD BLOCK 0 STREAMS s $\nPING");
    assert_eq!(queued[1..], ["QUEUED"; 5]);
    assert_eq!(other.ask("EXISTS a"), 0);
    let results = resp.ask("EXEC");
    assert_eq!([&results[0], &results[3], &results[4]], [&json!(0), &json!(null), &json!("PONG")]);
    assert!(error(&results[1]).starts_with("WRONGTYPE") && error(&results[2]).starts_with("ERR"));

    for refused in ["LPUSH l x", "SETBIT b"] {
        let replies = resp.pipeline(&format!("MULTI\nSETBIT b 1 1\n{refused}\nEXEC"));
        assert!(error(&replies[3]).starts_with("EXECABORT"));
    }
    assert_eq!(resp.pipeline("MULTI\nSETBIT b 1 1\nDISCARD\nEXISTS b")[3], 0);
    assert_eq!(error(&resp.ask("EXEC")), "ERR EXEC without MULTI");
}

#[test]
fn a_blocked_read_is_woken_and_keeps_its_place_in_the_pipeline() {
    let server = Standalone::start(&[]);
    let mut reader = server.resp();
    let mut writer = server.resp();
    reader.send("XGROUP CREATE s g $ MKSTREAM\nXREADGROUP GROUP g c BLOCK 0 STREAMS s >\nXLEN s");
    assert_eq!(reader.read().json(), "OK");
    writer.until_blocked(1);
    writer.ask("XADD s 1 a b");
    assert_eq!(reader.read().json(), json!([["s", [["1-0", ["a", "b"]]]]]));
    assert_eq!(reader.read().json(), 1);
    assert_eq!(reader.ask("XREAD BLOCK 1 STREAMS s $"), json!(null));
}

#[test]
fn a_blocked_client_that_leaves_is_given_nothing() {
    let server = Standalone::start(&[]);
    let mut reader = server.resp();
    let mut writer = server.resp();
    writer.ask("XGROUP CREATE s g $ MKSTREAM");
    reader.send("XREADGROUP GROUP g c BLOCK 0 STREAMS s >");
    writer.until_blocked(1);
    drop(reader);
    writer.until_blocked(0);
    assert_eq!(writer.pipeline("XADD s 1 a b\nXPENDING s g")[1][0], 0);
}

#[tokio::test]
async fn shutdown_answers_a_blocked_client() {
    let server = Standalone::start(&[]);
    let mut reader = server.resp();
    reader.send("XREAD BLOCK 0 STREAMS s $");
    server.resp().until_blocked(1);
    server.restart_cleanly().await;
    assert!(error(&reader.read().json()).starts_with("SHUTTING_DOWN"));
    assert!(reader.is_closed());
}

#[test]
fn hello_changes_the_protocol_from_its_own_reply_on() {
    let server = Standalone::start(&[]);
    let mut resp = server.resp();
    resp.send(
        "ZADD z INCR 1.5 a\nHELLO 3 SETNAME me\nZSCORE z a\nCLIENT GETNAME\nHELLO 4\nQUIT\nPING",
    );
    let replies = [(); 6].map(|()| format!("{:?}", resp.read()));
    assert!(replies[1].starts_with("%[\"server\"") && replies[4].starts_with("-NOPROTO"));
    assert_eq!([0, 2, 3, 5].map(|at| &replies[at]), ["\"1.5\"", ",1.5", "\"me\"", "+OK"]);
    assert!(resp.is_closed());
}

#[test]
fn a_bad_frame_closes_only_its_own_connection() {
    let server = Standalone::start(&[]);
    let mut bystander = server.resp();
    let long_line = "x".repeat(70_000);
    for bad in [
        "*1\r\n:1\r\n",
        "*2\r\n$3\r\nGET\r\n$999999999\r\n",
        "*99999999\r\n",
        "POST / HTTP/1.1\r\n",
        &long_line,
    ] {
        let mut resp = server.resp();
        resp.send_bytes(format!("APPEND inline x\r\n{bad}").as_bytes());
        assert!(resp.read().json().is_number());
        assert!(error(&resp.read().json()).starts_with("ERR Protocol error"));
        assert!(resp.is_closed());
    }
    assert_eq!(bystander.ask("GET inline"), "xxxxx");
}

#[test]
fn errors_have_the_phrases_that_clients_match() {
    let server = Standalone::start(&[]);
    let mut resp = server.resp();
    resp.pipeline("XADD s 5 a b\nXGROUP CREATE s g 0\nZADD deduplication.ids 1 a");
    for (command, start) in [
        ("XGROUP CREATE s g 0", "BUSYGROUP Consumer Group name already exists"),
        ("XGROUP CREATE none g 0", "ERR The XGROUP subcommand requires the key to exist"),
        ("XREADGROUP GROUP none c STREAMS s >", "NOGROUP No such key 's' or consumer group 'none'"),
        ("EVALSHA 0 0", "ERR scripts are not offered"),
        ("script load x", "ERR scripts are not offered"),
        ("FCALL_RO f 0", "ERR scripts are not offered"),
        ("XINFO STREAM none", "ERR no such key"),
        ("XADD s 4 a b", "ERR The ID specified in XADD is equal or smaller"),
        ("GET s", "WRONGTYPE Operation against a key holding the wrong kind of value"),
        ("GET deduplication.ids", "WRONGTYPE Operation against a key"),
        ("HSET h a b", "ERR unknown command 'HSET': it is not offered"),
        ("\"a\\r\\nb\"", "ERR unknown command 'a\\r\\nb'"),
        ("CLIENT KILL x", "ERR unknown subcommand 'KILL': it is not offered"),
        ("SELECT 1", "ERR DB index is out of range"),
    ] {
        let reply = resp.ask(command);
        assert!(error(&reply).starts_with(start), "{command}: {reply}");
    }
}

#[test]
fn at_the_memory_limit_a_pipeline_loses_only_its_growth() {
    let server = Standalone::start(&["--max-memory", "1KiB"]);
    let mut resp = server.resp();
    resp.ask(&format!("SET big {}", "x".repeat(10_000)));
    let replies = resp.pipeline("SETBIT a 1 1\nDEL big");
    assert!(error(&replies[0]).starts_with("OOM"));
    assert_eq!(replies[1], 1);
}

#[test]
fn a_large_value_comes_back_in_one_reply() {
    let server = Standalone::start(&[]);
    let mut resp = server.resp();
    resp.ask("SETRANGE big 12499999 x");
    assert_eq!(resp.ask("GET big").as_str().unwrap().len(), 12_500_000);
    resp.ask("SETBIT big 4294967295 1");
    assert!(error(&resp.pipeline("MULTI\nGET big\nEXEC")[2][0]).contains("too large"));
}

#[test]
fn a_producers_repeat_is_known_after_a_restart() {
    let server = Standalone::start(&[]);
    let adds = "XADD s IDMP p \"\\xff\" * a b\nXADD s IDMPAUTO p * a b c d";
    let first = server.resp().pipeline(adds);
    let server = server.restart();
    assert_eq!(server.resp().pipeline(adds), first);
    assert_eq!(server.resp().ask("XLEN s"), 2);
}

#[test]
fn the_docs_list_every_command() {
    let page = include_str!("../../../docs/redis.md");
    for spec in COMMANDS.iter().filter(|spec| spec.subcommand() != Some("HELP")) {
        assert!(page.contains(&format!("`{}`", spec.name)), "{}", spec.name);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn reads_that_follow_or_part_a_pipelines_writes_are_not_logged() {
    let server = Standalone::start(&[]);
    let mut resp = server.resp();
    resp.ask("GEOADD cars 13 52 a");
    let logged = async || {
        let status = server.client().await.call("Admin/Status", json!({})).await;
        status["logged_bytes"].as_str().unwrap().parse::<u64>().unwrap()
    };
    let before = logged().await;
    let searches = "GEOSEARCH cars FROMLONLAT 13 52 BYRADIUS 1 km\n".repeat(1000);
    let lookups = "GETBIT b 0\n".repeat(1000);
    let replies = resp.pipeline(&format!("SETBIT b 0 1\n{searches}SETBIT b 0 0\n{lookups}"));
    assert!(replies[1..1001].iter().all(|it| *it == json!(["a"])));
    assert!(replies[1001] == 1 && replies[1002..].iter().all(|it| *it == 0));
    assert!(logged().await - before < 1000);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_may_be_only_as_large_as_a_request() {
    let server = Embedded::with(|it| it.largest_request_bytes = 100_000).await;
    let mut resp = Resp::connect(server.resp);
    let replies = resp.pipeline(&format!("MULTI\n{}EXEC\nEXISTS b", "SETBIT b 0 1\n".repeat(500)));
    assert!(replies.iter().any(|it| it["error"].as_str().is_some_and(|it| it.contains("100000"))));
    assert!(error(&replies[501]).starts_with("EXECABORT") && replies[502] == 0);
}

#[tokio::test]
async fn a_binary_name_is_the_same_key_as_its_escape_over_grpc() {
    let server = Standalone::start(&[]);
    let mut resp = server.resp();
    // A long pipeline to one key takes a path of its own.
    resp.pipeline(&"XADD \"q:\\xff\" * \"\\xfe\" v\n".repeat(100));
    resp.ask(r#"XADD "q:\xef\xb7\x90ff" * a b"#);
    let client = server.client().await;
    let range = client.call("Stream/Range", json!({"key": "q:\u{fdd0}ff"})).await;
    assert_eq!(range["entries"][99]["fields"], json!([{"name": "\u{fdd0}fe", "text": "v"}]));
    let lookalike = json!({"key": "q:\u{fdd0}ef\u{fdd0}b7\u{fdd0}90ff"});
    assert_eq!(client.call("Stream/Length", lookalike).await["length"], "1");

    let mut set = |bytes| resp.ask(&format!("SET \"{}\" v", r"\xff".repeat(bytes)));
    assert_eq!(set(819), "OK");
    assert!(error(&set(820)).contains("4100 bytes once escaped, over the limit of 4096"));
    resp.send_all([&vec![b"GET".into(), vec![0xff; 9 << 20]]]);
    assert!(error(&resp.read().json()).contains("escapes"));
}
