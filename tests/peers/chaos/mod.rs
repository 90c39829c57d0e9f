//! A cluster under random faults. `CHAOS_FAULTS`, `CHAOS_NODES` and `CHAOS_SEED` give another run.
//!
//! - `faults`: what happens to the nodes.
//! - `history`: calls over several keys, which porcupine must find linearizable.
//! - `ledger`: orders, each of which must be stored once and end once.

mod faults;
mod history;
mod ledger;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use itertools::Itertools;
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tokio::sync::watch;
use tonic::Status;

use crate::support::{
    Client, Embedded, Nodes, Standalone, fourfold, quick_directory, run, setting, until, workload,
};
use faults::Fault;
use history::{AUDIT, History, Step, balances, commands};
use ledger::Ledger;

/// What the clients share.
struct Stage {
    nodes: watch::Receiver<BTreeMap<u64, Client>>,
    /// The number of the fault in progress.
    round: Cell<u64>,
    is_over: Cell<bool>,
    /// Writes that were acknowledged, by which faults are timed.
    progress: watch::Sender<u64>,
}

fn random(role: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(setting("CHAOS_SEED", 1) << 16 | role)
}

impl Stage {
    fn new(nodes: &Nodes) -> Self {
        Self {
            nodes: nodes.clients.subscribe(),
            round: Cell::new(0),
            is_over: Cell::new(false),
            progress: watch::Sender::new(0),
        }
    }

    /// At any running node. It gives up on one that is paused, or slow to refuse.
    async fn try_call(
        &self,
        random: &mut impl Rng,
        method: &str,
        request: Value,
    ) -> Result<Value, Status> {
        let mut nodes = self.nodes.clone();
        let client = nodes
            .wait_for(|it| !it.is_empty())
            .await
            .unwrap()
            .values()
            .choose(random)
            .unwrap()
            .clone();
        let time_limit = Duration::from_millis([200, 200, 200, 4000][random.random_range(0..4)]);
        tokio::time::timeout(time_limit, client.try_call(method, request))
            .await
            .unwrap_or_else(|_| Err(Status::deadline_exceeded("")))
    }

    async fn call(&self, random: &mut impl Rng, method: &str, request: Value) -> Value {
        let mut reply = None;
        until(method, async || {
            reply = self.try_call(random, method, request.clone()).await.ok();
            reply.is_some()
        })
        .await;
        self.progress.send_modify(|count| *count += 1);
        reply.unwrap()
    }

    /// Every family, and enough bytes that a node which is away needs a snapshot.
    async fn churn(&self) {
        let mut random = random(900);
        let mut commands = workload::Workload::new(5);
        for number in (0..).take_while(|_| !self.is_over.get()) {
            let unbounded = ["s1", "s2", "s3", "dead", "timed"];
            let tidy = (number % 200 == 0).then(|| json!({"key_delete": {"keys": unbounded}}));
            let commands = (0..4).map(|_| commands.next()).chain(tidy).collect_vec();
            self.call(&mut random, "Batch/Execute", json!({"commands": commands})).await;
        }
    }
}

/// A hash of all that a node holds as of its last record, with that record's index.
async fn digest(nodes: &Nodes, id: u64) -> (String, u64) {
    let backup = quick_directory();
    let restored = quick_directory();
    let address = nodes.running[&id].address("grpc").to_string();
    assert_eq!(run(fourfold().args(["backup", "--addr", &address]).arg(backup.path()), "").err, "");
    assert_eq!(
        run(
            fourfold().arg("restore").arg(backup.path()).arg("--data-dir").arg(restored.path()),
            ""
        )
        .err,
        ""
    );
    // With its clock before the log's time, nothing falls due and no idle time moves.
    let copy = Embedded::on(restored, 0, |_| {}).await;
    let index = copy.call("Admin/Status", json!({})).await["applied_index"].to_string();
    let mut state = ledger::stored(&copy).await;
    let others = [json!({"key_scan": {}}), json!({"stream_list_groups": {"key": "orders"}})];
    let accounts = history::KEYS.map(|key| json!({"bitmap_get_bytes": {"key": key}}));
    for read in workload::reads().into_iter().chain(others).chain(accounts) {
        state.push(copy.call("Batch/Execute", json!({"commands": [read]})).await);
    }
    (index, xxhash_rust::xxh3::xxh3_64(Value::from(state).to_string().as_bytes()))
}

async fn founded(nodes: u64) -> Nodes {
    let mut nodes = Nodes::new(
        &(1..=setting("CHAOS_NODES", nodes)).collect_vec(),
        &["--max-memory=16MiB", "--request-window-size=64MiB"],
    );
    nodes.program = Box::new(crate::clocks::with_movable_clock);
    nodes.start_founders().await;
    nodes
}

/// Goes through the faults once, unless `CHAOS_FAULTS` says how many.
async fn endure(nodes: &mut Nodes, faults: &[Fault]) {
    let stage = Stage::new(nodes);
    let history = History::new();
    let ledger = Ledger::open(&nodes.at(1)).await;

    let faults = async {
        let mut random = random(0);
        for (round, fault) in
            (1..=setting("CHAOS_FAULTS", faults.len() as u64)).zip(faults.iter().cycle())
        {
            stage.round.set(round);
            println!("fault {round}: {fault:?}");
            fault.strike(nodes, &stage, &mut random).await;
        }
        stage.is_over.set(true);
    };
    let banks = join_all((0..4).map(|client| history.act(&stage, client)));
    tokio::join!(faults, banks, ledger.work(&stage), stage.churn());

    let sums = history.sums();
    println!("{} audits", sums.len());
    assert_eq!(
        (sums.into_iter().unique().collect_vec(), history.verdict().as_str()),
        (vec![0], "Ok")
    );
    ledger.balance(&nodes.at(nodes.settle().await.0)).await;
}

/// A replica that differed from the others would have stopped its node.
#[tokio::test(flavor = "multi_thread")]
async fn so_they_do_across_partitions() {
    let is_long = setting("CHAOS_FAULTS", 0) > 0;
    let mut nodes = founded(if is_long { 5 } else { 3 }).await;
    nodes.at(1).rebalance(4).await;
    let quarter = |key: &str| fourfold::engine::slot(key) / 4096;
    assert!(history::KEYS.map(quarter).into_iter().all_unique());
    assert_ne!(quarter("orders"), quarter("orders:dead"));
    endure(&mut nodes, &Fault::ACROSS_PARTITIONS[..if is_long { 11 } else { 3 }]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn under_faults_histories_are_linearizable_and_the_ledger_balances() {
    let mut nodes = founded(3).await;
    endure(&mut nodes, &Fault::ALL).await;
    let mut digests = Vec::new();
    until("rest", async || {
        digests = join_all(nodes.running.keys().map(|&id| digest(&nodes, id))).await;
        digests.iter().map(|it| &it.0).all_equal()
    })
    .await;
    println!("digests: {digests:?}");
    assert!(digests.iter().all_equal());
}

async fn execute(client: &Client, bank: u64, steps: &[Step]) -> Result<Vec<i64>, Status> {
    Ok(balances(
        &client.try_call("Batch/Execute", json!({"commands": commands(bank, steps)})).await?,
    ))
}

#[tokio::test(flavor = "multi_thread")]
async fn the_checker_finds_fault_with_local_reads() {
    let nodes = Nodes::three(&[]).await;
    let (leader, followers) = nodes.settle().await;
    let history = History::new();
    let behind = nodes.at(followers[0]).with_header("fourfold-read", "local");
    nodes.isolate(followers[0]);
    for (client, amount) in [(nodes.at(leader), 1), (nodes.at(leader), 0), (behind, 0)] {
        assert_eq!(history.verdict(), "Ok");
        history.record(0, &[(0, amount)], execute(&client, 0, &[(0, amount)])).await;
    }
    assert_eq!(history.verdict(), "Illegal");
}

/// Each key's own history is linearizable either way.
#[tokio::test(flavor = "multi_thread")]
async fn the_checker_and_the_sum_find_fault_with_a_torn_transfer() {
    let server = Standalone::start(&[]);
    let client = server.client().await;
    let transfer = [(0, -5), (1, 5)];
    for (bank, steps_before_audit, sum, verdict) in [(1, 2, 0, "Ok"), (3, 1, -5, "Illegal")] {
        let history = History::new();
        let (before, after) = transfer.split_at(steps_before_audit);
        let in_two_calls = async {
            let mut balances = execute(&client, bank, before).await?;
            history.record(bank, &AUDIT, execute(&client, bank, &AUDIT)).await;
            for step in after {
                balances.extend(execute(&client, bank, &[*step]).await?);
            }
            Ok(balances)
        };
        history.record(bank, &transfer, in_two_calls).await;
        assert_eq!((history.sums(), history.verdict().as_str()), (vec![sum], verdict));
    }
}
