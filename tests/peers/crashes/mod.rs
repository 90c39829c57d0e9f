//! Power cuts and failing disks, under the real binary.
//!
//! A kill leaves the page cache whole, so it proves nothing about syncs. Here strace records every
//! write, sync, rename and reply of a server. After each, `disk` builds a directory that a power cut
//! could have left, which must open with every write that had been acknowledged by then.

mod disk;
mod full;
mod full_member;
mod small_disk;
mod trace;

use std::path::Path;
use std::process::Command;

use fourfold::api::*;
use fourfold::node::{Caller, Node, Settings};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use self::disk::Disk;
use self::trace::Event;
use crate::support::{Process, Resp, quick_directory, setting, until};

const WRITERS: usize = 2;
/// Each stream is trimmed to this many entries.
const KEPT: u64 = 30;

fn under_strace(directory: &Path, options: &[&str], flags: &[&str]) -> Result<Process, String> {
    let mut strace = Command::new("strace");
    // With -D, the process that is started becomes the server itself.
    strace
        .args(["-D", "-f", "-qq", "-y", "-xx", "-s", "9999999"])
        .args(options)
        .arg(env!("CARGO_BIN_EXE_fourfold"));
    Process::launch(
        strace,
        directory,
        &[&["--resp-listen", "127.0.0.1:0", "--max-memory", "16MiB"], flags].concat(),
    )
}

fn payload(number: u64) -> String {
    let mut random = ChaCha8Rng::seed_from_u64(number);
    (0..random.random_range(1..1500)).map(|_| format!("{:x}", random.random::<u64>())).collect()
}

/// One write to every family. Its reply ends with the writer and the number.
fn transaction(writer: usize, number: u64) -> String {
    let payload = payload(number);
    format!(
        "MULTI\nSETBIT b{writer} {} 1\nPFADD h{writer} {number}\nZADD g{writer} {number} {number}\n\
         XADD s{writer} MAXLEN {KEPT} {number} f {payload}\nXGROUP CREATE s{writer} g 0\n\
         XREADGROUP GROUP g c STREAMS s{writer} >\nECHO ack:{writer}:{number}:\nEXEC",
        number * 9973
    )
}

/// How many transactions of each writer the directory holds, if all families agree on that.
async fn stored(directory: &Path) -> anyhow::Result<Vec<u64>> {
    let node = Node::open(Settings::new(directory.into(), Some(16 << 20)))?;
    let caller = Caller::new(node.clone(), 1 << 30);
    let mut counts = Vec::new();
    for writer in 0..WRITERS {
        let key = |family: char| format!("{family}{writer}");
        let count = caller
            .call(BitmapServiceCountRequest { key: key('b'), ..Default::default() })
            .await?
            .count();
        assert_eq!(caller.call(GeoServiceCountRequest { key: key('g') }).await?.count(), count);
        let sketched =
            caller.call(HyperLogLogServiceCountRequest { keys: vec![key('h')] }).await?.count();
        assert!(sketched.abs_diff(count) <= count / 25, "{sketched} and {count}");
        let entries =
            caller.call(RangeRequest { key: key('s'), ..Default::default() }).await?.entries;
        let payloads =
            entries.iter().map(|it| it.fields.iter().next().unwrap().value.as_bytes().to_vec());
        assert!(
            payloads
                .eq((count.saturating_sub(KEPT) + 1..=count).map(|it| payload(it).into_bytes()))
        );
        if count > 0 {
            assert_eq!(
                caller
                    .call(ListGroupsRequest { key: key('s'), ..Default::default() })
                    .await?
                    .groups[0]
                    .pending(),
                count
            );
        }
        counts.push(count);
    }
    node.close()?;
    Ok(counts)
}

/// Creation, writes through checkpoints, a kill, a recovery and a clean shutdown.
async fn record(flags: &[&str], writes: u64) -> Vec<Event> {
    let work = TempDir::new().unwrap();
    let mut events = Vec::new();
    let root = work.path().canonicalize().unwrap().join("disk");
    let output = work.path().join("trace");
    std::fs::create_dir(&root).unwrap();
    for (incarnation, signal) in (0..).zip([Signal::KILL, Signal::TERM]) {
        let server = under_strace(
            &root.join("data"),
            &["-e", trace::CALLS, "-o", output.to_str().unwrap()],
            flags,
        )
        .unwrap();
        let client = server.client().await;
        let address = server.address("resp");
        let write = async |writer: usize| {
            let mut resp = Resp::connect(address);
            for number in incarnation * writes + 1..=(incarnation + 1) * writes {
                resp = tokio::task::spawn_blocking(move || {
                    resp.pipeline(&transaction(writer, number));
                    resp
                })
                .await
                .unwrap();
                if writer == 0 && number % 9 == 0 {
                    client.call("Admin/Checkpoint", json!({})).await;
                }
                // So much waste has the rows rewritten.
                if writer == 0 && number % 30 == 0 {
                    let bits = Vec::from_iter(
                        (0..100)
                            .flat_map(|page| (0..500).map(move |it: u64| (page << 16) + it * 131)),
                    );
                    client
                        .call(
                            "Bitmap/SetBits",
                            json!({"key": "waste", "offsets": bits, "value": true}),
                        )
                        .await;
                    client.call("Admin/Checkpoint", json!({})).await;
                    client.call("Key/Delete", json!({"keys": ["waste"]})).await;
                }
            }
        };
        futures_util::future::join_all((0..WRITERS).map(write)).await;
        server.signal(signal);
        server.exit().await;
        events.extend(trace::events(&std::fs::read_to_string(&output).unwrap(), &root));
    }
    events
}

/// Returns how many crash points there were, or the first that lost something.
async fn crash_everywhere(events: &[Event], seed: u64) -> Result<u64, String> {
    let mut disk = Disk::new();
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut acknowledged = [0; WRITERS];
    let mut points = 0;
    for event in events {
        if let Event::Send(bytes) = event {
            let Some((_, ack)) = str::from_utf8(bytes).ok().and_then(|it| it.rsplit_once("ack:"))
            else {
                continue;
            };
            let mut numbers = ack.split(':').map(|it| it.parse::<u64>().unwrap());
            let writer = numbers.next().unwrap() as usize;
            acknowledged[writer] = numbers.next().unwrap();
        }
        if disk.apply(event) {
            let left = quick_directory();
            let chance = [0.0, 0.5, 0.95][random.random_range(0..3)];
            disk.cut_power(left.path(), chance, &mut random);
            let point = format!("after {:.200} with seed {seed}", format!("{event:?}"));
            let found = stored(&left.path().join("data"))
                .await
                .map_err(|error| format!("{point}: {error}"))?;
            if found.iter().zip(acknowledged).any(|(&found, acknowledged)| found < acknowledged) {
                return Err(format!("{point}: lost writes, with {found:?} of {acknowledged:?}"));
            }
            points += 1;
        }
    }
    assert!(acknowledged.iter().all(|&number| number > 0));
    Ok(points)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_power_cut_at_any_point_loses_no_acknowledged_write() {
    for seed in 0..setting("CRASH_ROUNDS", 1) {
        let events = record(&[], 60).await;
        assert!(events.iter().any(|it| matches!(it, Event::Rename(_, to) if to.ends_with("rows"))));
        let points = crash_everywhere(&events, seed).await.unwrap();
        println!("{points} crash points");
        assert!(points >= 1000);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_same_check_finds_the_loss_when_syncs_are_put_off() {
    let loss = crash_everywhere(&record(&["--fsync", "1h"], 8).await, 0).await.unwrap_err();
    assert!(loss.contains("lost writes"), "{loss}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_sync_stops_the_server_and_loses_nothing() {
    for (fault, cause) in [
        ("fdatasync:error=EIO:when=20", "Input/output"),
        ("fsync:error=EIO:when=30", "Input/output"),
        ("fdatasync:error=ENOSPC:when=20", "No space"),
    ] {
        let directory = TempDir::new().unwrap();
        let inject = format!("inject={fault}");
        let server =
            under_strace(directory.path(), &["-e", &inject, "-o", "/dev/null"], &[]).unwrap();
        let client = server.client().await;
        let mut acknowledged = 0;
        let set = |offset: u64| {
            client
                .try_call("Bitmap/SetBit", json!({"key": "bits", "offset": offset, "value": true}))
        };
        while set(acknowledged).await.is_ok() {
            acknowledged += 1;
            _ = client.try_call("Admin/Checkpoint", json!({})).await;
            assert!(acknowledged < 200, "{fault} went unnoticed");
        }
        let (status, log) = server.exit().await;
        assert!(
            status.code() == Some(1) && log.contains(cause) && log.contains("group-0"),
            "{fault}: {log}"
        );
        let server = Process::serve(directory.path(), &[]);
        let count = server.client().await.call("Bitmap/Count", json!({"key": "bits"})).await;
        assert!(
            acknowledged > 0
                && count["count"].as_str().unwrap().parse::<u64>().unwrap() >= acknowledged
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_finds_no_space_is_made_again() {
    // These calls write the log and the blocks, and start a segment. Each thread counts its own.
    for fault in ["pwrite64:error=ENOSPC:when=7+11", "ftruncate:error=ENOSPC:when=2+2"] {
        let directory = TempDir::new().unwrap();
        drop(Process::serve(directory.path(), &[]));
        let inject = format!("inject={fault}");
        let server =
            under_strace(directory.path(), &["-e", &inject, "-o", "/dev/null"], &[]).unwrap();
        let client = server.client().await;
        for number in 0..60 {
            let entry = json!({"fields": [{"text": payload(number).repeat(10)}]});
            client.call("Stream/Add", json!({"key": "s", "entries": [entry]})).await;
            until("checkpoint", async || {
                client.try_call("Admin/Checkpoint", json!({})).await.is_ok()
            })
            .await;
        }
        assert!(server.times_logged("No space left") > 0, "{fault}");
        drop(server);
        fourfold::storage::verify(directory.path()).unwrap();
        let server = Process::serve(directory.path(), &[]);
        server
            .client()
            .await
            .check("Stream/Length", json!({"key": "s"}), json!({"length": "60"}))
            .await;
    }
}
