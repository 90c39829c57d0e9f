//! Grows a cluster under load, and then fills it with more than one node could hold.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use fourfold::api::*;
use fourfold::grpc::Remote;
use futures_util::future::try_join_all;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;

use super::fleet::Fleet;

const MAX_MEMORY_MIB: usize = 256;
const WRITERS: usize = 16;

/// Stores bitmaps of 1 MiB, and gives the number of bits set.
async fn fill(remote: &Remote, numbers: std::ops::Range<usize>) -> Result<u64> {
    let mut bits = 0;
    for number in numbers {
        let mut data = vec![0_u8; 1 << 20];
        StdRng::seed_from_u64(number as u64).fill(&mut data[..]);
        bits += data.iter().map(|it| u64::from(it.count_ones())).sum::<u64>();
        let key = format!("day:{number}");
        remote.call(SetBytesRequest { key, data, ..Default::default() }).await?;
    }
    Ok(bits)
}

/// Runs `work` beside writers that have a key each. Any call that fails ends the run.
async fn beside_writers(
    remote: &Remote,
    what: &str,
    work: impl Future<Output = Result<()>>,
) -> Result<()> {
    let started = Instant::now();
    let (is_done, calls, longest) = (Cell::new(false), Cell::new(0), Cell::new(Duration::ZERO));
    let write = async |writer| {
        while !is_done.get() {
            let sent = Instant::now();
            let key = format!("writer:{writer}");
            remote
                .call(SetBitRequest { key, offset: calls.get(), value: true, ..<_>::default() })
                .await?;
            calls.update(|it| it + 1);
            longest.update(|it| it.max(sent.elapsed()));
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        anyhow::Ok(())
    };
    let work = async {
        let result = work.await;
        is_done.set(true);
        result
    };
    tokio::try_join!(work, try_join_all((0..WRITERS).map(write)))?;
    println!(
        "{what}: {:.1?}, beside {} writes, the longest {:.2?}",
        started.elapsed(),
        calls.get(),
        longest.get()
    );
    Ok(())
}

pub async fn run() -> Result<()> {
    let mut fleet =
        Fleet::found(TempDir::new()?, &[&format!("--max-memory={MAX_MEMORY_MIB}MiB")]).await?;
    let remote = fleet.remotes[0].clone();
    let (first, all) = (MAX_MEMORY_MIB / 2, MAX_MEMORY_MIB * 3 / 2);
    let mut bits = fill(&remote, 0..first).await?;
    beside_writers(&remote, "split in 10", async { fleet.rebalance(10).await.map(drop) }).await?;
    let grow = async {
        fleet.grow_to(10).await?;
        fleet.rebalance(0).await.map(drop)
    };
    beside_writers(&remote, "spread over 10 nodes", grow).await?;
    let drain = async {
        let request = RemoveNodeRequest { node_id: 10 };
        let _: RemoveNodeResponse = remote.unary("ClusterService/RemoveNode", request).await?;
        Ok(())
    };
    let peak = fleet.peak_memory()?;
    beside_writers(&remote, "drain one", drain).await?;

    bits += fill(&remote, first..all).await?;
    let mut found = 0;
    for number in 0..all {
        let count = BitmapServiceCountRequest { key: format!("day:{number}"), ..<_>::default() };
        found += fleet.remotes[number % 9].call(count).await?.count();
    }
    ensure!(found == bits, "{found} of {bits} bits were read back");
    let peak = ByteSize(fleet.peak_memory()?.max(peak));
    println!(
        "9 nodes with {MAX_MEMORY_MIB} MiB each hold {all} MiB; the highest peak memory is {peak}"
    );
    Ok(())
}
