//! `fourfold cli`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;

use crate::support::{Standalone, fourfold, run};

#[test]
fn replies_read_as_in_redis_cli() {
    let server = Standalone::start(&[]);
    let script =
        "XADD s 1 a \"\\xff\\n\"\nXRANGE s - +\nXLEN s\nGET none\nXRANGE none - +\nTYPE s\nEXEC";
    let typed = r#""1-0"
1) 1) "1-0"
   2) 1) "a"
      2) "\xff\n"
(integer) 1
(nil)
(empty array)
stream
(error) ERR EXEC without MULTI
"#;
    assert_eq!(server.cli(&["--no-raw"], script).out, typed);
    assert_eq!(server.cli(&["xadd", "t", "1", "-a", "--json"], "").out, "1-0\n");
    assert_eq!(server.cli(&["XRANGE", "t", "-", "+"], "").out, "1-0\n-a\n--json\n");
    assert_eq!(server.cli_json("XRANGE s - +"), [json!([["1-0", ["a", {"base64": "/wo="}]]])]);
}

#[test]
fn a_script_goes_on_after_an_error_and_then_fails() {
    let server = Standalone::start(&[]);
    assert!(server.cli(&[], "SETBIT a 1 1").is_success);
    for failing in ["XLEN a", "LPUSH a b", "GET \"a", "MULTI\nXLEN a\nEXEC"] {
        let ran = server.cli(&[], format!("{failing}\nECHO last"));
        assert!(!ran.is_success && ran.out.ends_with("last\n"), "{ran:?}");
    }
    let ran = server.cli(&[], "MULTI\nSETBIT b 1 1");
    assert!(!ran.is_success && ran.err.contains("no EXEC"));
}

#[test]
fn scripts_work_however_they_were_saved() {
    let server = Standalone::start(&[]);
    let script = "# a comment\n\n  set K 'é 文'\t\nGet K\nBITFIELD K GET u8 #2";
    let windows = format!("\u{feff}{}\r\n", script.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [script.into(), script.replace('\n', "\r").into(), windows.into(), utf16] {
        assert_eq!(server.cli_json(saved), [json!("OK"), json!("é 文"), json!([32])]);
    }
}

#[test]
fn replies_longer_than_a_page_are_whole() {
    let server = Standalone::start(&[]);
    let mut resp = server.resp();
    let long = "x".repeat(4000);
    resp.ask("SETRANGE bits 2999999 x");
    let add = |n| format!("XADD s {n} a {long}\nGEOADD g 1.{n} 1 {n}{long}\n");
    resp.pipeline(&(1..=700).map(add).collect::<String>());
    let reads = "GET bits\nXRANGE s - +\nXREVRANGE s + - COUNT 600\nZRANGE g 3 -2 WITHSCORES\n\
                 ZRANGE g -inf inf BYSCORE LIMIT 5 600\nGEOSEARCH g FROMLONLAT 1 1 BYRADIUS 900 km COUNT 600";
    assert!(server.cli_json(reads) == resp.pipeline(reads));
}

#[test]
fn follow_prints_entries_as_they_come() {
    let server = Standalone::start(&[]);
    let mut resp = server.resp();
    resp.ask("XGROUP CREATE s g $ MKSTREAM");
    let follow = |command: &str| {
        let mut cli = server.command("cli");
        cli.args(["--json", "--follow"])
            .args(command.split(' '))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let mut children =
        ["XREAD STREAMS s $", "XREADGROUP GROUP g c COUNT 1 STREAMS s >"].map(follow);
    let mut outputs =
        children.each_mut().map(|it| BufReader::new(it.stdout.take().unwrap()).lines());
    resp.until_blocked(2);
    for id in ["1-0", "2-0"] {
        resp.ask(&format!("XADD s {id} a b"));
        for output in &mut outputs {
            assert_eq!(
                output.next().unwrap().unwrap(),
                json!([["s", [[id, ["a", "b"]]]]]).to_string()
            );
        }
    }
    let ran = server.cli(&["--follow"], "XREAD COUNT 1 BLOCK 1 STREAMS s 0");
    assert_eq!(ran.out, "s\n1-0\na\nb\ns\n2-0\na\nb\n");
    drop(server);
    assert!(children.iter_mut().all(|child| !child.wait().unwrap().success()));
}

#[test]
fn a_server_that_has_gone_is_named() {
    let address = Standalone::start(&[]).address("grpc").to_string();
    let ran = run(fourfold().args(["cli", "--addr", &address, "PING"]), "");
    assert!(!ran.is_success && ran.err.contains(&format!("cannot reach Fourfold at {address}")));
}

#[test]
fn completions_know_the_subcommands_and_their_values() {
    for shell in ["bash", "zsh", "fish"] {
        let script = run(fourfold().args(["completions", shell]), "").out;
        assert!(script.contains("dead-letters") && script.contains("refuse-when-full"), "{shell}");
    }
}
