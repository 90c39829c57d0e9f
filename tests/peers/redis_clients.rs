//! Redis's own tools and its best-known clients, unchanged, against the RESP listener.

use std::process::Command;

use crate::support::{Ran, Standalone, run};

fn against(server: &Standalone, command_line: &str, input: &str) -> Ran {
    let port = server.address("resp").port().to_string();
    let mut words = command_line.split(' ').map(|word| word.replace("$RESP_PORT", &port));
    let mut command = Command::new(words.next().unwrap());
    command.args(words).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers"));
    let ran = run(command.env("RESP_PORT", &port), input);
    assert!(ran.is_success, "{}\n{}", ran.out, ran.err);
    ran
}

#[test]
fn redis_cli_prints_what_our_own_does() {
    let server = Standalone::start(&[]);
    let script = "FLUSHALL\nXADD s 1 a \"\\t文\"\nXINFO STREAM s\nGET none\nXRANGE s 5 +\nTYPE s\n";
    for style in ["--raw", "--no-raw"] {
        let theirs = against(&server, &format!("redis-cli -p $RESP_PORT {style}"), script);
        assert_eq!(theirs.out, server.cli(&[style], script).out);
    }
    let piped = against(&server, "redis-cli -p $RESP_PORT --pipe", &"PFADD uv a\r\n".repeat(1000));
    assert!(piped.out.contains("errors: 0, replies: 1000"));
}

#[test]
fn redis_benchmark() {
    let server = Standalone::start(&[]);
    let ran =
        against(&server, "redis-benchmark -p $RESP_PORT -q -n 800 -c 4 -P 20 XADD s * a b", "");
    assert_eq!((ran.err.as_str(), server.resp().ask("XLEN s").as_u64() >= Some(800)), ("", true));
}

#[test]
fn redis_py_and_bitmapist() {
    let ran = against(&Standalone::start(&[]), "pytest -q -p no:cacheprovider python", "");
    assert!(ran.out.contains("13 passed"));
}

#[test]
fn jedis_redisson_and_spring_data_redis() {
    let ran = against(&Standalone::start(&[]), "mvn --batch-mode --file java test", "");
    assert!(ran.out.contains("Tests run: 8, Failures: 0"));
}
