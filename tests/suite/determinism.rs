//! One log gives the same replies and state, whatever the shards and whenever checkpoints come.

use std::num::NonZeroUsize;
use std::path::Path;

use fourfold::api::internal::Envelope;
use fourfold::api::internal::proposal::Action;
use fourfold::api::{ExecuteResponse, Result};
use fourfold::engine::checkpoint::Store;
use fourfold::engine::{Engine, Outcome, Patience};
use fourfold::storage::DataDir;
use fourfold::storage::log::{Log, Position};
use prost::Message;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::workload::{self, Workload};
use crate::support::{Embedded, typed};

/// Has a server log a workload, with many calls at once so that records hold many.
async fn recorded_log(seed: u64) -> Vec<Envelope> {
    let server = Embedded::with(|settings| settings.checkpoint_bytes = 1 << 28).await;
    // A second name keeps the segment, whenever a checkpoint would have it deleted.
    let (log, copy) = (server.settings.data_dir.join("group-0/log"), TempDir::new().unwrap());
    for file in std::fs::read_dir(&log).unwrap().map(|file| file.unwrap()) {
        std::fs::hard_link(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    let mut workload = Workload::new(seed);
    for _ in 0..250 {
        let calls = (0..=workload.below(20)).map(|_| {
            let commands: Vec<Value> =
                (0..=workload.below(5) / 4).map(|_| workload.next()).collect();
            let request_id = (workload.below(8) == 0).then(|| workload.below(400).to_string());
            server
                .try_call("Batch/Execute", json!({"commands": commands, "request_id": request_id}))
        });
        for reply in futures_util::future::join_all(calls).await {
            assert!(
                reply.as_ref().err().is_none_or(|it| it.message().contains("already used")),
                "{reply:?}"
            );
        }
        server.advance_ms(i64::from(workload.below(50)) - 10);
    }
    server.stop().await;

    let mut records = Vec::new();
    let keep = |_, record: &[u8]| {
        records.push(Envelope::decode(record)?);
        Ok(())
    };
    Log::open(copy.path(), 1 << 20, Position::default(), keep).unwrap();
    records
}

struct Replica {
    engine: Engine,
    store: Store,
}

impl Replica {
    fn open(directory: &Path, shards: usize) -> Self {
        let engine = Engine::new(NonZeroUsize::new(shards).unwrap());
        let mut store = Store::open(&DataDir::open(directory).unwrap(), 256 << 10).unwrap();
        store.load(&engine).unwrap();
        store.sweep().unwrap();
        Self { engine, store }
    }

    fn state(&self) -> ExecuteResponse {
        let reads = Action::Batch(typed("ExecuteRequest", json!({"commands": workload::reads()})));
        let outcome = self.engine.read(&reads, 0, u64::MAX >> 1, Patience::Unlimited).unwrap();
        outcome.and_then(Outcome::finish).unwrap().into_many()
    }
}

/// Each record's replies, and now and then the state.
fn replay(
    records: &[Envelope],
    shards: usize,
    checkpoint_chance: f64,
) -> Vec<Result<ExecuteResponse>> {
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(shards as u64);
    let directory = TempDir::new().unwrap();
    let (mut replica, mut seen, mut unsaved) =
        (Replica::open(directory.path(), shards), Vec::new(), None);
    for (index, record) in (1..).zip(records) {
        // Claiming that a record is large has its shards work in parallel.
        let bytes = if shards > 1 && random.random() { usize::MAX } else { 0 };
        let outcomes = replica.engine.apply(record, bytes).unwrap().outcomes;
        // A cut is saved one record late, and replies are read later still, as in a server.
        if let Some(cut) = unsaved.take() {
            replica.store.save(cut).unwrap();
        }
        seen.extend(outcomes.into_iter().map(|outcome| Ok(outcome?.finish()?.into_many())));
        if random.random_bool(checkpoint_chance) {
            let cut = replica.engine.cut(Position { index, term: 0 }, &replica.store.commons());
            if random.random_bool(0.3) {
                replica.store.save(cut).unwrap();
                drop(replica);
                replica = Replica::open(directory.path(), shards);
            } else {
                unsaved = Some(cut);
            }
        }
        if index % 50 == 0 || index == records.len() as u64 {
            seen.push(Ok(replica.state()));
        }
    }
    seen
}

#[tokio::test(flavor = "multi_thread")]
async fn one_log_gives_one_state() {
    let records = recorded_log(7).await;
    let expected = replay(&records, 1, 0.0);
    assert!(
        expected.last().unwrap().as_ref().unwrap().encoded_len() > 100_000,
        "the workload left little"
    );
    for (shards, checkpoint_chance) in [(2, 0.01), (7, 0.3), (64, 0.05)] {
        let found = replay(&records, shards, checkpoint_chance);
        let first_difference = expected.iter().zip(&found).position(|(a, b)| a != b);
        assert_eq!((first_difference, found.len()), (None, expected.len()), "with {shards} shards");
    }
}
