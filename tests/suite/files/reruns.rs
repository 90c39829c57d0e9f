//! A load that breaks, and is run again.

use std::io::Write;
use std::net::SocketAddr;
use std::ops::Range;
use std::process::Stdio;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::bench::Bench;
use crate::support::{Standalone, fourfold, run, until};

fn orders(numbers: Range<u32>) -> String {
    numbers.fold("n\n".into(), |file, number| file + &format!("{number}\n"))
}

fn entries(numbers: Range<u32>) -> Vec<String> {
    numbers.map(|number| format!("n {number}")).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_gets_each_row_once_through_kills() {
    let mut bench = Bench::start();
    for (rows, batch_rows) in [(700, 64), (1500, 7), (2500, 300)] {
        let mut command = bench.command(&format!("load stream s --batch-rows {batch_rows}"));
        let mut loader = command.stdin(Stdio::piped()).spawn().unwrap();
        loader.stdin.as_mut().unwrap().write_all(orders(0..rows).as_bytes()).unwrap();
        let mut resp = bench.server.resp();
        until("progress", async || resp.ask("XLEN s").as_u64().unwrap() > u64::from(rows) - 500)
            .await;
        loader.kill().unwrap();
        loader.wait().unwrap();
        bench.server = bench.server.restart();
    }
    // The same rows, saved another way.
    bench.write("all.jsonl", String::from_iter((0..3000).map(|it| format!("{{\"n\":{it}}}\n"))));
    bench.ok("load stream s all.jsonl", "");
    assert_eq!(bench.entries("s"), entries(0..3000));
    assert!(
        bench
            .ok("load stream s all.jsonl", "")
            .starts_with("0 rows loaded, 3000 loaded by an earlier")
    );
    assert_eq!(bench.ask("XLEN s"), 3000);
}

/// Passes calls on, but closes the connection in place of the second long reply on it.
async fn lose_replies(listener: TcpListener, server: SocketAddr) {
    loop {
        let (mut client, _) = listener.accept().await.unwrap();
        let mut server = TcpStream::connect(server).await.unwrap();
        let (mut requests, mut to_client) = client.split();
        let (mut replies, mut to_server) = server.split();
        let pass_replies = async {
            let mut buffer = vec![0; 1 << 16];
            let mut long_replies = 0;
            while let Ok(length @ 1..) = replies.read(&mut buffer).await {
                long_replies += usize::from(length > 1000);
                if long_replies == 2 || to_client.write_all(&buffer[..length]).await.is_err() {
                    break;
                }
            }
        };
        tokio::select! {
            _ = tokio::io::copy(&mut requests, &mut to_server) => {}
            () = pass_replies => {}
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_whose_reply_is_lost_is_not_written_twice() {
    // Nothing here may rest on the server's memory of requests.
    let server = Standalone::start(&["--request-window", "1ms"]);
    let bench = Bench { server, directory: tempfile::TempDir::new().unwrap() };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(lose_replies(listener, bench.server.address("grpc")));
    let words = ["load", "stream", "s", "--batch-rows", "200", "--addr", &address];
    let ran = run(fourfold().args(words), orders(0..1500));
    assert!(ran.is_success && ran.err.matches("trying again").count() >= 3, "{ran:?}");
    assert_eq!(bench.entries("s"), entries(0..1500));
}

#[test]
fn loaders_that_race_write_each_row_once() {
    let bench = Bench::start();
    bench.write("a.csv", orders(0..600));
    bench.write("b.csv", orders(600..1200));
    let load = |file: &str| bench.run(&format!("load stream s {file} --batch-rows 10"), "");
    let runs = std::thread::scope(|scope| {
        ["b.csv", "a.csv", "a.csv", "a.csv"]
            .map(|it| scope.spawn(move || load(it)))
            .map(|it| it.join().unwrap())
    });
    assert!(runs[0].is_success && runs[1..].iter().any(|it| it.is_success), "{runs:?}");
    assert!(runs.iter().all(|it| it.is_success || it.err.contains("another run")), "{runs:?}");
    let is_of_a = |entry: &String| entry[2..].parse::<u32>().unwrap() < 600;
    let (a, b): (Vec<_>, Vec<_>) = bench.entries("s").into_iter().partition(is_of_a);
    assert_eq!([a, b], [entries(0..600), entries(600..1200)]);
}

#[test]
fn a_file_may_be_mended_or_grow_but_not_change_where_it_was_loaded() {
    let bench = Bench::start();
    bench.fails("load stream s", "n\n0\n1\n2,oops\n3", "stopped after 2 rows");
    bench.ok("load stream s", orders(0..4));
    bench.ok("load stream s", orders(0..6));
    for changed in ["n\n0\n1\n2\n9\n4\n5\n6", "n\n0\n1"] {
        bench.write("changed.csv", changed);
        bench.fails("load stream s changed.csv", "", "6 rows of a file with the same first row");
    }
    assert_eq!(bench.entries("s"), entries(0..6));
    bench.ok("load stream s --again", orders(0..6));
    assert_eq!(bench.entries("s"), [entries(0..6), entries(0..6)].concat());
}

#[test]
fn a_batch_that_the_server_refuses_in_part_is_not_counted() {
    let bench = Bench::start();
    let file = "to,n\na,1\nb,2\na,3\nc,4\na,5";
    bench.ask("SET c text");
    bench.fails("load stream {column:to} --fields n --batch-rows 2", file, "lines 4 to 5: ");
    assert_eq!(bench.entries("a"), ["n 1"]);
    bench.ask("DEL c");
    bench.ok("load stream {column:to} --fields n", file);
    assert_eq!(
        ["a", "b", "c"].map(|it| bench.entries(it).join(",")),
        ["n 1,n 3,n 5", "n 2", "n 4"]
    );
}

#[test]
fn progress_goes_with_a_deleted_stream_and_stays_with_a_consumed_one() {
    let bench = Bench::start();
    let load_both = || [orders(0..3), orders(3..5)].map(|file| bench.ok("load stream s", file));
    load_both();
    bench.ask("XTRIM s MAXLEN 0");
    load_both();
    assert_eq!(bench.ask("XLEN s"), 0);
    bench.server.resp().pipeline("DEL s\nXGROUP CREATE s g 0 MKSTREAM");
    load_both();
    assert_eq!(bench.entries("s"), entries(0..5));
}

#[test]
fn a_rerun_moves_no_member_back_and_repeats_no_event() {
    let bench = Bench::start();
    bench.ask("GEOADD cars 1 1 parked");
    let load_fence = || {
        bench.ok(
            "load fences cars --stream-key e --report-present",
            "name,lon,lat,radius\nzone,1,1,900",
        )
    };
    let track = "name,lon,lat\na,1,1\na,2,2\na,1,1\n";
    load_fence();
    bench.ok("load members cars", track);
    bench.ask("GEOADD cars 3 3 a");
    assert_eq!(bench.ask("XLEN e"), 5);
    let position = bench.ask("GEOPOS cars a");

    load_fence();
    bench.ok("load members cars", format!("{track}b,4,4"));
    assert_eq!([bench.ask("XLEN e"), bench.ask("ZCARD cars")], [5, 3]);
    assert_eq!(bench.ask("GEOPOS cars a"), position);

    // Another file that happens to start alike.
    bench.write("newer.csv", "name,lon,lat\na,1,1\nc,5,5");
    assert_eq!(bench.ok("load members cars newer.csv", ""), "2 rows loaded\n");
}

#[test]
fn a_token_for_some_keys_can_keep_its_progress_among_them() {
    let directory = tempfile::TempDir::new().unwrap();
    let tokens = directory.path().join("tokens").display().to_string();
    let token =
        run(fourfold().args(["token", "--tokens", &tokens, "shop", "write=shop:*"]), "").out;
    let bench = Bench { server: Standalone::start(&["--tokens", &tokens]), directory };
    let load = format!("load stream shop:orders --token {}", token.trim());
    bench.fails(&load, orders(0..2), "--progress-prefix");
    assert_eq!(
        bench.ok(&format!("{load} --progress-prefix shop:load:"), orders(0..2)),
        "2 rows loaded\n"
    );
}
