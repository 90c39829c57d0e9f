//! What a kill, a signal or a second server does to the data.

use std::collections::BTreeSet;
use std::path::Path;

use futures_util::FutureExt;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::mpsc;

use crate::support::{Client, Embedded, Process, until};

const WRITERS: u32 = 8;

/// Writes to all four families at once until the server goes, and reports each acknowledged number.
async fn write_until_killed(client: Client, first: u32, acknowledged: mpsc::UnboundedSender<u32>) {
    for number in (first..).step_by(WRITERS as usize) {
        let name = number.to_string();
        let padding = "x".repeat(4000);
        let commands = json!([
            {"bitmap_set_bit": {"key": "bits", "offset": number, "value": true}},
            {"hyperloglog_add": {"key": "sketch", "elements": [name]}},
            {"geo_set_scores": {"key": "geo", "members": [{"name": name, "score": number}]}},
            {"stream_add": {"key": "stream", "entries": [{"fields": [{"name": name, "text": padding}]}]}},
            {"stream_fetch_group": {"streams": [{"key": "stream"}], "group": "g"}},
        ]);
        match client.try_call("Batch/Execute", json!({"commands": commands})).await {
            Ok(_) => acknowledged.send(number).unwrap(),
            Err(_) => return,
        }
    }
}

/// The numbers in the stream, after checking that every family has the same ones.
async fn stored_numbers(client: &Client) -> BTreeSet<u32> {
    let mut numbers = BTreeSet::new();
    let mut start = json!("-");
    while !start.is_null() {
        let page = client.call("Stream/Range", json!({"key": "stream", "start": start})).await;
        for entry in page["entries"].as_array().unwrap() {
            assert!(
                numbers
                    .insert(entry["fields"][0]["name"].as_str().unwrap().parse::<u32>().unwrap())
            );
        }
        start = page["next_id"].clone();
    }
    let count = numbers.len().to_string();
    let names = Vec::from_iter(numbers.iter().map(u32::to_string));
    client.check("Bitmap/Count", json!({"key": "bits"}), json!({"count": count})).await;
    client
        .check(
            "Bitmap/GetBits",
            json!({"key": "bits", "offsets": numbers}),
            json!({"values": vec![true; names.len()]}),
        )
        .await;
    client
        .check(
            "HyperLogLog/Add",
            json!({"key": "sketch", "elements": names}),
            json!({"changed": false}),
        )
        .await;
    let members: Vec<Value> = names.iter().map(|name| json!({"name": name})).collect();
    client.check("Geo/List", json!({"key": "geo"}), json!({"members": members})).await;
    client
        .check(
            "Stream/ListGroups",
            json!({"key": "stream"}),
            json!({"groups": [{"pending": count, "lag": "0"}]}),
        )
        .await;
    numbers
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kill_under_load_loses_no_acknowledged_write() {
    let directory = TempDir::new().unwrap();
    let mut acknowledged = BTreeSet::new();
    for round in 0..6 {
        // So little memory brings a checkpoint after every megabyte.
        let shards = (1 + 5 * round).to_string();
        let fsync = ["always", "1s"][round as usize % 2];
        let server = Process::serve(
            directory.path(),
            &["--max-memory", "16MiB", "--shards", &shards, "--fsync", fsync],
        );
        let client = server.client().await;
        if round == 0 {
            client
                .call(
                    "Stream/CreateGroup",
                    json!({"key": "stream", "group": "g", "create_stream": true}),
                )
                .await;
        } else {
            assert!(stored_numbers(&client).await.is_superset(&acknowledged));
            assert_ne!(client.call("Admin/Status", json!({})).await["checkpoint_index"], "0");
        }
        let (sender, mut numbers) = mpsc::unbounded_channel();
        for writer in 0..WRITERS {
            tokio::spawn(write_until_killed(
                client.clone(),
                round * 100_000 + writer,
                sender.clone(),
            ));
        }
        for _ in 0..600 + 37 * round {
            acknowledged.insert(numbers.recv().await.unwrap());
        }
        drop((server, sender));
        while let Some(number) = numbers.recv().await {
            acknowledged.insert(number);
        }
    }
    let server = Process::serve(directory.path(), &[]);
    assert!(stored_numbers(&server.client().await).await.is_superset(&acknowledged));
}

#[tokio::test]
async fn sigterm_ends_streams_and_checkpoints() {
    let directory = TempDir::new().unwrap();
    let server = Process::serve(directory.path(), &[]);
    let client = server.client().await;
    client
        .call("Stream/CreateGroup", json!({"key": "s", "group": "g", "create_stream": true}))
        .await;
    let frames = client.subscribe("Stream/ReadGroup", json!({"keys": ["s"], "group": "g"})).await;
    // A connection that never speaks must not hold the server up.
    let _silent = std::net::TcpStream::connect(server.address("grpc")).unwrap();
    let (exit, end) = tokio::join!(server.terminate(), frames.end());
    assert!(exit.success());
    assert_eq!(end, "Unavailable SHUTTING_DOWN");

    let server = Process::serve(directory.path(), &[]);
    server
        .client()
        .await
        .check("Admin/Status", json!({}), json!({"applied_index": "2", "checkpoint_index": "2"}))
        .await;
}

#[test]
fn a_second_server_on_the_same_directory_is_refused() {
    let directory = TempDir::new().unwrap();
    let _first = Process::serve(directory.path(), &[]);
    let said = Process::try_serve(directory.path(), &[]).err().unwrap();
    assert!(said.contains("is in use by another server"), "{said}");
}

fn bytes_in(directory: &Path) -> u64 {
    let files = walkdir::WalkDir::new(directory).into_iter().flatten();
    files.filter_map(|it| it.metadata().ok()).filter(|it| it.is_file()).map(|it| it.len()).sum()
}

#[tokio::test]
async fn checkpoints_cut_the_log_and_write_only_what_changed() {
    let server = Embedded::with(|settings| settings.checkpoint_bytes = 1 << 20).await;
    let size_of = |part: &str| bytes_in(&server.settings.data_dir.join("group-0").join(part));
    for round in 0..20 {
        let offsets: Vec<u64> =
            (0..30_000).map(|it| (it * 2_654_435_761 + round) % (1 << 26)).collect();
        server.call("Bitmap/SetBits", json!({"key": "b", "offsets": offsets, "value": true})).await;
        server
            .call(
                "Stream/Add",
                json!({"key": "s", "entries": [{"fields": [{"text": "v".repeat(400_000)}]}]}),
            )
            .await;
    }
    server.call("Admin/Checkpoint", json!({})).await;
    assert!(size_of("log") < 3 << 20, "{}", size_of("log"));

    let rows_before = size_of("checkpoint-1/rows");
    server.call("Bitmap/SetBit", json!({"key": "b", "offset": 5, "value": true})).await;
    server.call("Admin/Checkpoint", json!({})).await;
    assert!(size_of("checkpoint-1/rows") < rows_before + (32 << 10));

    assert!(size_of("checkpoint-1/blocks") > 0);
    server.call("Key/Flush", json!({})).await;
    until("free space", async || {
        server.call("Admin/Checkpoint", json!({})).await;
        size_of("checkpoint-1/blocks") == 0 && size_of("checkpoint-1/rows") < 64 << 10
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn running_out_of_descriptors_for_a_moment_stops_nothing() {
    let directory = TempDir::new().unwrap();
    let flags = ["--max-memory", "16MiB"];
    let server = Process::serve(directory.path(), &flags);
    let client = server.client().await;
    let add = async || {
        let entry = json!({"fields": [{"text": "x".repeat(700_000)}]});
        client.call("Stream/Add", json!({"key": "s", "entries": [entry]})).await;
    };
    let checkpoint = async || _ = client.call("Admin/Checkpoint", json!({})).await;
    let limit_to = |current| {
        let limit = Rlimit { current, ..getrlimit(Resource::Nofile) };
        prlimit(Pid::from_raw(server.id() as i32), Resource::Nofile, limit).unwrap()
    };
    add().await;
    client.call("Stream/CreateGroup", json!({"key": "s", "group": "g", "start": "0"})).await;
    let fetch = json!({"streams": [{"key": "s"}], "group": "g"});
    let works = [
        // These open the rows, a file of blocks, and a new segment of the log.
        checkpoint().boxed_local(),
        client.call("Stream/FetchGroup", fetch).map(drop).boxed_local(),
        add().boxed_local(),
    ];
    for work in works {
        let met = server.times_logged("Too many open files");
        let usual = limit_to(Some(0));
        tokio::join!(work, async {
            server.logged("Too many open files", met + 1).await;
            limit_to(usual.current);
        });
    }
    checkpoint().await;
    assert!(server.terminate().await.success());
    let server = Process::serve(directory.path(), &flags);
    let client = server.client().await;
    client.check("Stream/Length", json!({"key": "s"}), json!({"length": "2"})).await;
    client
        .check("Stream/PendingSummary", json!({"key": "s", "group": "g"}), json!({"pending": "1"}))
        .await;
}
