//! Damage anywhere in a directory gives whole data, or a refusal that names the file.

use std::fs;
use std::path::{Path, PathBuf};

use fourfold::api::{ExecuteRequest, reply::Response};
use fourfold::format::proposal::Action;
use fourfold::format::{Proposal, Record, Version};
use fourfold::node::{Caller, Node, Settings};
use fourfold::partition::Clock;
use fourfold::storage::log::Log;
use fourfold::storage::{self, CheckpointFiles, DataDir, Store};
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::workload::{self, Workload};
use crate::support::{
    Embedded, Process, START_MS, copy_tree, files_in, fourfold, quick_directory, run, setting,
    typed,
};

/// Several checkpoints, and then records in several segments, as a kill leaves them.
async fn directory() -> TempDir {
    let server = Embedded::start().await;
    let mut workload = Workload::new(3);
    let mut batch =
        |count| json!({"commands": Vec::from_iter((0..count).map(|_| workload.next()))});
    for _ in 0..3 {
        server.call("Batch/Execute", batch(100)).await;
        server.call("Admin/Checkpoint", json!({})).await;
    }
    let directory = server.stop().await;
    let data_dir = DataDir::open(directory.path()).unwrap();
    let position = Store::open(&data_dir, Default::default()).unwrap().summary().position();
    let mut log = Log::open(&data_dir.log(), 16 << 10, position, |_, _| Ok(())).unwrap();
    // The last record changes nothing, since damage to that one cannot be told from a torn write.
    for count in [5; 20].into_iter().chain([0]) {
        let action = Some(Action::Batch(typed("ExecuteRequest", batch(count))));
        let proposals = vec![Proposal { action, reply_bytes: 1 << 20, ..Default::default() }];
        let version = Version::CURRENT.number();
        let record = Record { version, time_ms: START_MS, proposals, ..Default::default() };
        log.append(0, &record).unwrap();
        log.sync().unwrap();
    }
    directory
}

/// All that the directory holds, or the first error.
async fn contents(directory: &Path) -> Result<Vec<Response>, String> {
    let (_time, shown) = tokio::sync::watch::channel(START_MS);
    let settings = Settings {
        clock: Clock::manual(shown),
        checkpoint_bytes: 1 << 20,
        ..Settings::new(directory.into(), None)
    };
    let node = Node::open(settings).map_err(|error| error.to_string())?;
    let reads: ExecuteRequest = typed("ExecuteRequest", json!({"commands": workload::reads()}));
    let results =
        Caller::new(node.clone(), 1 << 30).execute_batch(reads).await.map(|it| it.results);
    node.close().map_err(|error| error.to_string())?;
    let check = |response| match response {
        Response::Error(error) if error.reason == "UNREADABLE" => Err(error.message),
        response => Ok(response),
    };
    results
        .map_err(|error| error.message)?
        .into_iter()
        .flat_map(|it| it.response)
        .map(check)
        .collect()
}

/// Each with a description, and `None` for a missing file.
fn injuries(bytes: &[u8], random: &mut impl Rng) -> Vec<(String, Option<Vec<u8>>)> {
    let mut injuries = vec![("missing".to_owned(), None)];
    let used: Vec<usize> =
        (0..bytes.len()).filter(|&at| bytes[at] != 0 || bytes.len() < 1000).collect();
    for round in (0..setting("DAMAGE_ROUNDS", 6)).take_while(|_| !used.is_empty()) {
        // Headers and trailers are small, and would rarely be hit by chance.
        let span =
            [0..used.len(), 0..used.len().min(60), used.len().saturating_sub(200)..used.len()];
        let at = used[random.random_range(span[round as usize % 3].clone())];
        let mut changed = bytes.to_vec();
        if round % 4 == 0 {
            changed.truncate(at);
        } else {
            changed[at] ^= 1 << random.random_range(0..8);
        }
        injuries.push((
            format!("{} at {at}", if round % 4 == 0 { "cut" } else { "flipped" }),
            Some(changed),
        ));
    }
    injuries
}

fn injured(directory: &Path, file: &Path, bytes: Option<&Vec<u8>>) -> TempDir {
    let copy = copy_tree(directory);
    let path = copy.path().join(file);
    bytes.map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes)).unwrap();
    copy
}

#[tokio::test(flavor = "multi_thread")]
async fn no_flip_cut_or_loss_gives_less_data_in_silence() {
    let directory = directory().await;
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
    let expected = contents(copy_tree(directory.path()).path()).await.unwrap();
    let mut refused = 0;
    let mut tried = 0;
    for file in files_in(directory.path()) {
        for (injury, bytes) in
            injuries(&fs::read(directory.path().join(&file)).unwrap(), &mut random)
        {
            let copy = injured(directory.path(), &file, bytes.as_ref());
            let name = file.to_str().unwrap();
            let verdict = storage::verify(copy.path());
            let salvaged = quick_directory();
            let mut losses = Vec::new();
            if storage::salvage(copy.path(), salvaged.path(), |loss| losses.push(loss)).is_ok() {
                let kept = contents(salvaged.path())
                    .await
                    .unwrap_or_else(|error| panic!("{name} {injury}: {error}"));
                assert!(
                    kept == expected || !losses.is_empty(),
                    "{name} {injury} was salvaged with a silent loss"
                );
            }
            match contents(copy.path()).await {
                Ok(found) => assert!(found == expected, "{name} {injury} changed the data"),
                Err(error) => {
                    assert!(error.contains(name), "{name} {injury}: {error}");
                    assert!(verdict.unwrap_err().to_string().contains(name), "{name} {injury}");
                    refused += 1;
                }
            }
            tried += 1;
        }
    }
    println!("{tried} injuries, of which {refused} were refused");
    assert!(refused > tried / 2);
}

fn flip_middle_of_largest(directory: &Path, part: &str) -> PathBuf {
    let files = files_in(directory).into_iter().filter(|it| it.to_str().unwrap().contains(part));
    let path = files
        .map(|it| directory.join(it))
        .max_by_key(|it| fs::metadata(it).unwrap().len())
        .unwrap();
    let mut bytes = fs::read(&path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(&path, bytes).unwrap();
    path
}

#[tokio::test]
async fn salvage_keeps_what_is_sound_and_says_what_is_not() {
    let server = Embedded::start().await;
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(2);
    for key in 0..50 {
        let offsets = Vec::from_iter((0..4000).map(|_| random.random::<u16>()));
        server
            .call(
                "Bitmap/SetBits",
                json!({"key": key.to_string(), "offsets": offsets, "value": true}),
            )
            .await;
    }
    let entries: Vec<Value> = (1..=100)
        .map(|id| json!({"id": id.to_string(), "fields": [{"text": "v".repeat(10_000)}]}))
        .collect();
    server.call("Stream/Add", json!({"key": "s", "entries": entries})).await;
    server.call("Stream/CreateGroup", json!({"key": "s", "group": "g", "start": "0"})).await;
    server.call("Stream/FetchGroup", json!({"streams": [{"key": "s"}], "group": "g"})).await;
    let damaged = server.stop().await;
    let sound = TempDir::new().unwrap();
    let _ = flip_middle_of_largest(damaged.path(), "tables");
    let blocks = flip_middle_of_largest(damaged.path(), "blocks");

    let said = run(fourfold().arg("salvage").args([damaged.path(), sound.path()]), "");
    let lost = said
        .out
        .lines()
        .find(|line| line.contains("entries of \"s\"") && line.contains(blocks.to_str().unwrap()));
    let lost: u32 =
        lost.unwrap_or_else(|| panic!("{said:?}")).split(' ').nth(1).unwrap().parse().unwrap();
    assert!(
        said.is_success && said.out.contains("keys whose names cannot be read") && lost < 10,
        "{said:?}"
    );
    let server = Process::serve(sound.path(), &[]);
    let client = server.client().await;
    client
        .check("Stream/Length", json!({"key": "s"}), json!({"length": (100 - lost).to_string()}))
        .await;
    let claimed = client
        .call("Stream/AutoClaim", json!({"key": "s", "group": "g", "consumer": "c", "limit": 100}))
        .await;
    assert_eq!(claimed["deleted_ids"].as_array().unwrap().len(), lost as usize);
    let keys: u32 =
        client.call("Key/Count", json!({})).await["count"].as_str().unwrap().parse().unwrap();
    assert!((40..51).contains(&keys), "{keys}");
}

/// Flips bits all over the largest file of blocks, and so in its directories too.
fn flip_throughout(directory: &Path) {
    let path = flip_middle_of_largest(directory, "blocks");
    let mut bytes = fs::read(&path).unwrap();
    bytes.iter_mut().step_by(7).for_each(|byte| *byte ^= 2);
    fs::write(&path, bytes).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_meets_damage_fails_alone_and_loses_nothing() {
    let server = Embedded::start().await;
    let policy = json!({"ack_deadline": "1s", "max_deliveries": 1, "dead_letter_key": "dead"});
    server.append("s", 1..=100).await;
    server
        .call(
            "Stream/CreateGroup",
            json!({"key": "s", "group": "g", "start": "0", "policy": policy}),
        )
        .await;
    let fetch = |keys: &[&str]| {
        let streams = Vec::from_iter(keys.iter().map(|key| json!({"key": key})));
        json!({"streams": streams, "group": "g", "consumer": "c", "limit": 1})
    };
    server.call("Stream/FetchGroup", fetch(&["s"])).await;
    let directory = server.stop().await;
    flip_throughout(directory.path());

    let server = Process::serve(directory.path(), &[]);
    let client = server.client().await;
    client.append("sound", [1]).await;
    client.call("Stream/CreateGroup", json!({"key": "sound", "group": "g", "start": "0"})).await;
    client.refused("Stream/FetchGroup", fetch(&["sound", "s"]), "UNREADABLE").await;
    let nack = json!({"key": "s", "group": "g", "ids": ["1"], "mode": "NACK_MODE_FATAL"});
    client.call("Stream/Nack", nack).await;
    let ordered = json!({"key": "s", "group": "g", "policy": {"order_by_field": "id"}});
    client.refused("Stream/UpdateGroupPolicy", ordered, "UNREADABLE").await;
    let entries = [json!({"id": "101", "fields": [{"text": "v"}]})];
    client
        .call("Stream/Add", json!({"key": "s", "entries": entries, "trim": {"max_length": 50}}))
        .await;

    // A kill leaves those writes in the log.
    drop(server);
    let server = Process::serve(directory.path(), &[]);
    let client = server.client().await;
    client
        .check("Stream/PendingSummary", json!({"key": "s", "group": "g"}), json!({"pending": "1"}))
        .await;
    client.check("Stream/Length", json!({"key": "s"}), json!({"length": "101"})).await;
    let fetched = json!({"batches": [{"entries": [{"id": "1-0"}]}]});
    client.check("Stream/FetchGroup", fetch(&["sound"]), fetched).await;
    client.check("Key/Delete", json!({"keys": ["s"]}), json!({"deleted": "1"})).await;
    client.call("Admin/Checkpoint", json!({})).await;
}
