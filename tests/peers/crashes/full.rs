//! A small disk fills up, by the server's own doing or by another program's.

use rand::{RngCore, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use super::small_disk::SmallDisk;
use crate::support::{Client, reason_of, until};

pub const MIB: u64 = 1 << 20;
const PAGE_BYTES: u64 = 8 << 10;

fn noise(seed: u64, bytes: u64) -> String {
    let mut noise = vec![0; bytes as usize];
    ChaCha8Rng::seed_from_u64(seed).fill_bytes(&mut noise);
    base64::Engine::encode(&base64::prelude::BASE64_STANDARD, noise)
}

/// Returns false if the write was refused for the disk.
async fn fits(client: &Client, method: &str, request: serde_json::Value) -> bool {
    let result = client.try_call(method, request).await;
    result.inspect_err(|status| assert_eq!(reason_of(status), "DISK_FULL", "{status}")).is_ok()
}

pub async fn store(client: &Client, key: u64, bytes: u64) -> bool {
    fits(client, "Bitmap/SetBytes", json!({"key": key.to_string(), "data": noise(key, bytes)}))
        .await
}

pub async fn delete(client: &Client, keys: impl Iterator<Item = u64>) {
    client.call("Key/Delete", json!({"keys": Vec::from_iter(keys.map(|it| it.to_string()))})).await;
}

pub async fn count_keys(client: &Client) -> u64 {
    client.call("Key/Count", json!({})).await["count"].as_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn data_that_takes_over_a_third_of_the_disk_can_all_change_again_and_again() {
    let disk = SmallDisk::new(40);
    let server = disk.serve(&["--min-free-disk=13MiB"]);
    let client = server.client().await;
    for key in 0..15 {
        assert!(store(&client, key, MIB).await);
    }
    let offsets = Vec::from_iter((0..MIB / PAGE_BYTES).map(|page| page * PAGE_BYTES * 8));
    for round in 0..6 {
        for key in 0..15 {
            let flip = json!({"key": key.to_string(), "offsets": offsets, "value": round % 2 == 1});
            client.call("Bitmap/SetBits", flip).await;
        }
        client.call("Admin/Checkpoint", json!({})).await;
        assert!(disk.free_bytes() > 15 * MIB, "{} are free", disk.free_bytes());
    }
    drop(server);
    let server = disk.serve(&[]);
    let last = json!({"key": "14", "offset": offsets.last()});
    server.client().await.check("Bitmap/GetBit", last, json!({"value": true})).await;
}

#[tokio::test]
async fn a_full_disk_refuses_writes_and_deleting_gives_the_room_back() {
    for flags in [&[][..], &["--min-free-disk=0B"]] {
        let disk = SmallDisk::new(24);
        let server = disk.serve(flags);
        let client = server.client().await;
        let mut keys = 0;
        while store(&client, keys, MIB / 2).await {
            keys += 1;
        }
        assert!(keys >= 16, "only {keys} keys fit");
        delete(&client, (0..keys).step_by(4)).await;
        for key in (0..keys).step_by(4).skip(2) {
            assert!(store(&client, key, MIB / 2).await, "{key} of {keys}");
        }

        client.call("Key/Flush", json!({})).await;
        until("space", async || count_keys(&client).await == 0 && disk.free_bytes() > 20 * MIB)
            .await;
        let entry =
            |seed| json!({"key": "s", "entries": [{"fields": [{"binary": noise(seed, MIB / 4)}]}]});
        let mut entries = 0;
        while fits(&client, "Stream/Add", entry(entries)).await {
            entries += 1;
        }
        let trim = json!({"key": "s", "trim": {"max_length": entries / 3}});
        client.call("Stream/Trim", trim).await;
        assert!(fits(&client, "Stream/Add", entry(0)).await);
        assert!(server.terminate().await.success());
    }
}

#[tokio::test]
async fn a_disk_that_another_program_fills_stops_neither_a_start_nor_deletes() {
    let disk = SmallDisk::new(32);
    let server = disk.serve(&["--min-free-disk=1MiB"]);
    let client = server.client().await;
    for key in 0..4 {
        assert!(store(&client, key, MIB).await);
    }
    client.call("Admin/Checkpoint", json!({})).await;
    // The copies are only in the log, and their checkpoint will not fit.
    let copy = |to: u64| json!({"key_copy": {"key": "0", "destination": to.to_string()}});
    client.call("Batch/Execute", json!({"commands": Vec::from_iter((4..9).map(copy))})).await;
    drop(server);
    disk.fill();

    let server = disk.serve(&[]);
    let client = server.client().await;
    assert_eq!(count_keys(&client).await, 9);
    assert!(!store(&client, 9, 1).await);
    client.refused("Admin/Checkpoint", json!({}), "DISK_FULL").await;
    assert!(server.terminate().await.success());

    let server = disk.serve(&["--min-free-disk=1MiB"]);
    let client = server.client().await;
    client.refused("Admin/Checkpoint", json!({}), "DISK_FULL").await;
    assert!(!store(&client, 9, 1).await);
    delete(&client, 0..9).await;
    until("room", async || store(&client, 9, MIB / 2).await).await;
    drop(server);
    assert_eq!(count_keys(&disk.serve(&[]).client().await).await, 1);
}
