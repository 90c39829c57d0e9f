//! MAXCOUNT and MAXSIZE, which the Redis that we compare with lacks.

use serde_json::Value;

use super::error;
use crate::support::{Resp, Standalone};

/// Three streams with five entries of 100 bytes, and a group.
fn start() -> (Standalone, Resp) {
    let server = Standalone::start(&[]);
    let mut resp = server.resp();
    for key in ["a", "b", "c"] {
        resp.pipeline(&format!("XADD {key} 1-* f {}\n", "x".repeat(93)).repeat(5));
        resp.ask(&format!("XGROUP CREATE {key} g 0"));
    }
    (server, resp)
}

/// Such as "a2 b1".
fn counts(reply: &Value) -> String {
    let count =
        |it: &Value| format!("{}{}", it[0].as_str().unwrap(), it[1].as_array().unwrap().len());
    Vec::from_iter(reply.as_array().unwrap().iter().map(count)).join(" ")
}

const CASES: [(&str, &str); 8] = [
    ("MAXCOUNT 7", "a5 b2"),
    ("COUNT 2 MAXCOUNT 3", "a2 b1"),
    ("COUNT 2 MAXCOUNT 9", "a2 b2 c2"),
    ("MAXSIZE 1", "a1"),
    ("MAXSIZE 1080", "a5 b1"),
    ("MAXSIZE 1081", "a5 b2"),
    ("MAXSIZE 9000 MAXCOUNT 5", "a5"),
    ("MAXCOUNT 6 BLOCK 0", "a5 b1"),
];

#[test]
fn they_bound_all_the_streams_of_a_read_together() {
    let (server, mut resp) = start();
    for (options, expected) in CASES {
        let read = format!("XREAD {options} STREAMS a b c 0 0 0");
        assert_eq!(counts(&resp.ask(&read)), expected, "{options}");
        let replies = resp.pipeline(&format!("MULTI\n{read}\n{read}\nEXEC"));
        assert_eq!(counts(&replies[3][1]), expected, "{options}");
    }
    let ran = server.cli(&[], "XREAD MAXSIZE 1 STREAMS a 0");
    assert!(ran.is_success && ran.err.is_empty(), "{ran:?}");
    let ran = server.cli(&["--follow"], "XREAD MAXSIZE 1 STREAMS a 0");
    assert!(!ran.is_success && (ran.out + &ran.err).contains("takes no MAXCOUNT or MAXSIZE"));
    for (options, phrase) in [
        ("MAXCOUNT 0", "MAXCOUNT must be a positive integer"),
        ("MAXSIZE -5", "MAXSIZE must be a positive integer"),
        ("MAXCOUNT x", "not an integer"),
        ("MAXCOUNT 1 COUNT 2", "greater than or equal to COUNT"),
    ] {
        assert!(error(&resp.ask(&format!("XREAD {options} STREAMS a 0"))).contains(phrase));
    }
}

#[test]
fn a_group_delivers_only_what_they_let_through() {
    let (_server, mut resp) = start();
    for (options, expected) in CASES {
        let mut read = |options: &str, ids: &str| {
            counts(&resp.ask(&format!("XREADGROUP GROUP g me {options} STREAMS a b c {ids}")))
        };
        assert_eq!(read(options, "> > >"), expected, "{options}");
        assert_eq!(read("", "0 0 0").replace(" b0", "").replace(" c0", ""), expected, "{options}");
        read("", "> > >");
        assert_eq!(read(options, "0 0 0"), expected, "{options}");
        assert_eq!(read(&format!("{options} CLAIM 0"), "> > >"), expected, "{options}");
        for key in ["a", "b", "c"] {
            resp.pipeline(&format!("XGROUP DESTROY {key} g\nXGROUP CREATE {key} g 0"));
        }
    }
}

#[test]
fn blocked_consumers_leave_the_rest_to_each_other() {
    let server = Standalone::start(&[]);
    let mut writer = server.resp();
    writer.ask("XGROUP CREATE s g $ MKSTREAM");
    let mut readers = ["a MAXCOUNT 1", "b MAXSIZE 1", "c MAXCOUNT 1"].map(|consumer| {
        let mut reader = server.resp();
        reader.send(&format!("XREADGROUP GROUP g {consumer} BLOCK 0 STREAMS s >"));
        reader
    });
    writer.until_blocked(3);
    writer.pipeline(&format!("MULTI\n{}EXEC", "XADD s * f v\n".repeat(9)));
    assert_eq!(readers.each_mut().map(|it| counts(&it.read().json())), ["s1"; 3]);
    assert_eq!(writer.ask("XPENDING s g")[0], 3);
}
