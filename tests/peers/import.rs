//! `fourfold import`, from a real Redis.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::redis::Redis;
use crate::support::{Ran, Resp, Standalone, run};

fn import(server: &Standalone, redis: &Redis, flags: &[&str]) -> Ran {
    run(
        server
            .command("import")
            .args(["--from", &format!("redis://{}", redis.address)])
            .args(flags),
        "",
    )
}

fn fill(redis: &mut Resp) {
    let each = |count, line: fn(usize) -> String| (1..=count).map(line).collect::<String>();
    redis.pipeline(&each(2500, |n| {
        format!("XADD orders {n} n {n} raw \"\\xff\"\nGEOADD cars 1.{n} 2 car{n}\nPFADD uv {n}\n")
    }));
    redis.pipeline(
        "SETBIT signins 20000000 1\nSET empty \"\"\nSET 文 \"\\x00\\xfe\" PXAT 4000000000123
         ZADD scores inf a -1.5 b\nXGROUP CREATE hollow g $ MKSTREAM\nXGROUP DESTROY hollow g
         XGROUP CREATE orders workers 0\nXGROUP CREATE orders audit $\nXGROUP CREATECONSUMER orders audit idle
         XREADGROUP GROUP workers ann COUNT 1200 STREAMS orders >\nXREADGROUP GROUP workers bo COUNT 5 STREAMS orders >
         XCLAIM orders workers bo 0 7 IDLE 7200000 RETRYCOUNT 9\nXNACK orders workers FAIL IDS 1 8
         XDEL orders 9 2500\nXTRIM orders MINID 3\nXCFGSET orders IDMP-MAXSIZE 7\nPEXPIREAT orders 4000000000000",
    );
}

/// Everything about the keys that does not move with the clock.
fn contents(resp: &mut Resp) -> Vec<Value> {
    let mut replies = resp.pipeline(
        "XINFO STREAM orders\nXPENDING orders workers - + 5000\nXPENDING orders workers IDLE 3600000 - + 5
         XINFO CONSUMERS orders workers\nXINFO GROUPS orders\nXRANGE orders - +\nXLEN hollow\nTYPE hollow
         GET signins\nGET empty\nGET 文\nGET uv\nZRANGE cars 0 -1 WITHSCORES\nZRANGE scores 0 -1 WITHSCORES
         PEXPIRETIME 文\nPEXPIRETIME orders\nPEXPIRETIME cars\nDBSIZE",
    );
    replies[0].as_array_mut().unwrap().drain(2..6);
    for (reply, times) in [(1, &[2][..]), (2, &[2]), (3, &[5, 7]), (4, &[11])] {
        for row in replies[reply].as_array_mut().unwrap() {
            times.iter().for_each(|&at| {
                row[at] = json!(row[at].as_i64().is_some_and(|ms| !(0..3_600_000).contains(&ms)))
            });
        }
    }
    replies
}

#[test]
fn everything_that_fourfold_can_hold_is_copied() {
    let redis = Redis::start();
    let server = Standalone::start(&[]);
    fill(&mut redis.resp());
    let ran = import(&server, &redis, &[]);
    assert!(ran.is_success && ran.out.starts_with("8 keys copied and verified"), "{ran:?}");
    let server = server.restart();
    for (at, (ours, theirs)) in
        contents(&mut server.resp()).iter().zip(contents(&mut redis.resp())).enumerate()
    {
        assert!(
            *ours == theirs,
            "reply {at}: {:.600} and {:.600}",
            ours.to_string(),
            theirs.to_string()
        );
    }
    assert!(
        import(&server, &redis, &[])
            .out
            .contains("0 keys copied and verified (0 B), 8 already there")
    );
}

#[test]
fn what_it_cannot_hold_is_listed_with_the_reason() {
    let redis = Redis::start();
    let server = Standalone::start(&[]);
    let long = "\\xff".repeat(1000);
    redis.resp().pipeline(&format!(
        "LPUSH list a\nSET \"{long}\" a\nZADD z 1 \"{long}\"\nXADD s 1 a b\nXADD s 2 a {}\nSET fine a\nSELECT 3\nSET far a",
        "x".repeat(2 << 20)
    ));
    let ran = import(&server, &redis, &[]);
    for line in [
        r#"skipped "list": the type "list" is not offered"#,
        r#"\xff": its name has more than 4096 bytes once escaped"#,
        r#"skipped "z": members[0]"#,
        r#"skipped "s": entries["#,
        "skipped database 3, which has 1 keys",
    ] {
        assert!(ran.is_success && ran.out.contains(line), "{line} in {ran:?}");
    }
    assert_eq!(server.resp().ask("SCAN 0"), json!(["0", ["fine"]]));
}

#[test]
fn a_key_that_differs_is_overwritten_only_when_asked() {
    let redis = Redis::start();
    let server = Standalone::start(&[]);
    redis.resp().pipeline("SET a:1 theirs\nSET b theirs");
    server.resp().ask("SET a:1 ours");
    let ran = import(&server, &redis, &["--match", "a:*"]);
    assert!(!ran.is_success && ran.out.contains("--replace"), "{ran:?}");
    assert_eq!(server.resp().ask("GET a:1"), "ours");
    assert!(import(&server, &redis, &["--match", "a:*", "--replace"]).is_success);
    assert_eq!(server.resp().pipeline("GET a:1\nDBSIZE"), [json!("theirs"), json!(1)]);
}

#[test]
fn an_interrupted_import_is_finished_by_the_next() {
    let redis = Redis::start();
    let server = Standalone::start(&[]);
    let add = |n| format!("XADD s{} * n {n}\n", n % 3);
    redis
        .resp()
        .pipeline(&(0..150_000).map(add).chain(["LPUSH list a".into()]).collect::<String>());
    let mut command = server.command("import");
    let mut first = command
        .args(["--from", &redis.address.to_string()])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut output = BufReader::new(first.stdout.take().unwrap()).lines();
    assert!(output.next().unwrap().unwrap().starts_with("skipped"));
    let mut resp = server.resp();
    while resp.ask("DBSIZE") == 0 && first.try_wait().unwrap().is_none() {}
    first.kill().unwrap();
    first.wait().unwrap();

    assert!(import(&server, &redis, &[]).is_success);
    assert_eq!(resp.pipeline("XLEN s0\nXLEN s1\nXLEN s2\nDBSIZE"), [50_000, 50_000, 50_000, 3]);
}

#[test]
fn a_password_is_never_shown() {
    let redis = Redis::start();
    let server = Standalone::start(&[]);
    redis.resp().ask("CONFIG SET requirepass right");
    let from = |password: &str| {
        run(
            server
                .command("import")
                .args(["--from", &format!("redis://:{password}@{}", redis.address)]),
            "",
        )
    };
    let ran = from("hunter2");
    assert!(!ran.is_success && !format!("{ran:?}").contains("hunter2"), "{ran:?}");
    assert!(from("right").is_success);
}

#[test]
fn names_of_any_bytes_come_back_as_they_were() {
    let redis = Redis::start();
    let server = Standalone::start(&[]);
    // The last two are the UTF-8 of the escape of the first, and text that only looks like an escape.
    let names = [r"\xff", r"\xac\xed\x00\x05t\x00\x01k", "", r"\xef\xb7\x90ff", r"\xef\xb7\x90zz"];
    let for_each = |lines: &str| names.map(|name| lines.replace('@', name) + "\n").concat();
    redis.resp().pipeline(&for_each(
        r#"SET "@" "@"
           ZADD "z\xfe" 1 "@"
           XADD "s@" 1 "@" "@" "\x80" b
           XGROUP CREATE "s@" "@" 0
           XREADGROUP GROUP "@" "c@" STREAMS "s@" >
           XGROUP CREATECONSUMER "s@" "@" "idle@""#,
    ));
    let ran = import(&server, &redis, &[]);
    assert!(ran.is_success && ran.out.starts_with("11 keys copied"), "{ran:?}");
    let reads = for_each(
        r#"GET "@"
           ZRANGE "z\xfe" 0 -1
           XRANGE "s@" - +
           XPENDING "s@" "@"
           XGROUP CREATECONSUMER "s@" "@" "idle@"
           DBSIZE"#,
    );
    assert_eq!(server.resp().pipeline(&reads), redis.resp().pipeline(&reads));
    assert!(import(&server, &redis, &[]).out.contains("11 already there"));

    for pattern in [b"\xac\xed*", "\u{fdd0}ac\u{fdd0}ed*".as_bytes()] {
        server.resp().ask("FLUSHALL");
        let mut command = server.command("import");
        command.args(["--from", &redis.address.to_string(), "--match"]);
        assert!(run(command.arg(OsStr::from_bytes(pattern)), "").is_success);
        let found = server.resp().pipeline(&format!("DBSIZE\nEXISTS \"{}\"", names[1]));
        assert_eq!(found, [1, 1]);
    }
}

#[test]
fn a_user_that_may_only_read_is_enough() {
    let redis = Redis::start();
    redis
        .resp()
        .pipeline("SET lasting a\nSET brief a PX 5000000\nXADD s 1 a b\nXGROUP CREATE s g 0");
    // The second is as in Redis 6.
    for rights in ["+@read", "+@read -pexpiretime"] {
        let server = Standalone::start(&[]);
        redis.resp().ask(&format!("ACL SETUSER reader on >word ~* -@all {rights}"));
        let from = format!("redis://reader:word@{}", redis.address);
        let ran = run(server.command("import").args(["--from", &from]), "");
        assert!(ran.is_success && ran.out.starts_with("3 keys copied"), "{ran:?}");
        assert_eq!(server.resp().ask("PTTL lasting"), -1);
        let left_ms = server.resp().ask("PTTL brief").as_i64().unwrap();
        assert!((4_900_000..=5_000_000).contains(&left_ms), "{left_ms}");
    }
}

#[test]
fn counting_a_sketch_on_either_side_does_not_fail_the_next_run() {
    let redis = Redis::start();
    let server = Standalone::start(&[]);
    let many = (0..5000).map(|n| format!(" {n}")).collect::<String>();
    redis.resp().pipeline(&format!("PFADD sparse a b c\nPFADD dense{many}\nPFADD empty"));
    assert!(import(&server, &redis, &[]).is_success);
    for mut side in [redis.resp(), server.resp()] {
        side.pipeline("PFCOUNT sparse\nPFCOUNT dense\nPFCOUNT empty");
        let ran = import(&server, &redis, &[]);
        assert!(ran.is_success && ran.out.contains("3 already there"), "{ran:?}");
    }
    redis.resp().ask("PFADD sparse d");
    let ran = import(&server, &redis, &[]);
    assert!(!ran.is_success && ran.out.contains(r#"failed "sparse""#), "{ran:?}");
}
