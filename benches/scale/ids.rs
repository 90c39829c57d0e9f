//! What an ID map of UUIDs takes in memory, and how fast bits are set through it.

use std::time::Instant;

use anyhow::{Result, ensure};
use fourfold::api::*;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use xxhash_rust::xxh3::xxh3_128;

use crate::Subject;
use crate::support::Standalone;

const MAP: &str = "users";
const CALLS_IN_FLIGHT: usize = 8;
/// How many bits each measurement of speed sets. Its requests are made beforehand.
const TIMED_BITS: usize = 2_000_000;
const ROUNDS: usize = 5;

fn uuid(user: u64) -> String {
    let hex = format!("{:032x}", xxh3_128(&user.to_le_bytes()));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

fn by_id(key: &str, users: impl Iterator<Item = u64>) -> SetBitsRequest {
    SetBitsRequest { id_map: MAP.into(), ids: users.map(uuid).collect(), ..by_offset(key, &[]) }
}

fn by_offset(key: &str, users: &[u64]) -> SetBitsRequest {
    SetBitsRequest { key: key.into(), offsets: users.into(), value: true, ..Default::default() }
}

/// Returns the seconds that it took.
async fn send(subject: &Subject, requests: impl Iterator<Item = SetBitsRequest>) -> Result<f64> {
    let started = Instant::now();
    let calls = stream::iter(requests).map(|request| subject.remote.call(request));
    calls.buffer_unordered(CALLS_IN_FLIGHT).try_for_each(async |_| Ok(())).await?;
    Ok(started.elapsed().as_secs_f64())
}

/// Sets the bits of random users in an empty bitmap, both ways in turn, and prints the medians.
async fn compare_speeds(subject: &Subject, count: u64, each: usize) -> Result<()> {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut rates = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        let users = Vec::from_iter((0..TIMED_BITS).map(|_| random.random_range(0..count)));
        let offsets = Vec::from_iter(users.chunks(each).map(|it| by_offset("day", it)));
        let ids = Vec::from_iter(users.chunks(each).map(|it| by_id("day", it.iter().copied())));
        for (rates, requests) in rates.iter_mut().zip([offsets, ids]) {
            let keys = vec!["day".into()];
            subject.remote.call(KeyServiceDeleteRequest { keys, ..Default::default() }).await?;
            subject.checkpoint().await?;
            rates.push(TIMED_BITS as f64 / send(subject, requests.into_iter()).await?);
        }
    }
    let [offsets, ids] = rates.map(|mut rates| {
        rates.sort_by(f64::total_cmp);
        rates[ROUNDS / 2]
    });
    let ratio = ids / offsets;
    println!("  {each} a call: {offsets:.0} offsets/s, {ids:.0} known IDs/s, ratio {ratio:.2}");
    Ok(())
}

pub async fn run(count: u64) -> Result<()> {
    let subject = Subject::of(Standalone::start(&[])).await?;
    let (empty_bytes, _) = subject.memory()?;
    let starts = (0..count).step_by(1000);
    let requests = starts.map(|start| by_id("all", start..count.min(start + 1000)));
    let seconds = subject.cost("UUIDs in an ID map", count, send(&subject, requests)).await?;
    let peak = (subject.memory()?.1 - empty_bytes) / count;
    let rate = count as f64 / seconds;
    println!("  assigned at {rate:.0}/s, with {peak} bytes each at the process's peak");
    for each in [100, 1000, 10_000] {
        compare_speeds(&subject, count, each).await?;
    }
    let subject = subject.restart().await?;
    let request = ListIdsRequest { key: MAP.into(), start: 0, limit: 1 };
    ensure!(subject.remote.call(request).await?.count() == count, "IDs were lost or added");
    Ok(())
}
