//! Calls on accounts, with the times of each call and its return.
//!
//! A *bank* is a few accounts, each in a key of its own. A deposit changes one, a transfer two, and an
//! audit reads them all. The checker takes a bank as one object, so it sees a call that is torn.

use std::cell::RefCell;
use std::process::Command;
use std::time::Instant;

use rand::Rng;
use rand::seq::index;
use serde_json::{Value, json};
use tonic::Status;

use super::{Stage, random};
use crate::support::{reason_of, run};

/// Each has one account of every bank.
pub const KEYS: [&str; 3] = ["accounts:a", "accounts:b", "accounts:c"];

/// The checker's work doubles with each write whose outcome is unknown, so each fault has its own.
const BANKS_FOR_EACH_FAULT: u64 = 4;

/// An account, and what is added to it. With 0 it is only read.
pub type Step = (usize, i64);

pub const AUDIT: [Step; 3] = [(0, 0), (1, 0), (2, 0)];

pub struct History {
    started: Instant,
    operations: RefCell<Vec<Value>>,
}

pub fn commands(bank: u64, steps: &[Step]) -> Vec<Value> {
    let command = |&(account, amount): &Step| {
        let increment = (amount != 0).then_some(amount);
        let operation =
            json!({"bits": 32, "signed": true, "offset": 32 * bank, "increment": increment});
        json!({"bitmap_fields": {"key": KEYS[account], "operations": [operation]}})
    };
    steps.iter().map(command).collect()
}

/// The balances that a batch of `commands` gave.
pub fn balances(reply: &Value) -> Vec<i64> {
    let balance =
        |result: &Value| result["bitmap_fields"]["results"][0]["value"].as_str()?.parse().ok();
    reply["results"].as_array().unwrap().iter().map(|it| balance(it).unwrap()).collect()
}

impl History {
    pub fn new() -> Self {
        Self { started: Instant::now(), operations: RefCell::default() }
    }

    pub async fn record(
        &self,
        bank: u64,
        steps: &[Step],
        call: impl Future<Output = Result<Vec<i64>, Status>>,
    ) {
        let now = || self.started.elapsed().as_nanos() as u64;
        let mut entry = json!({"Bank": bank, "Steps": steps, "Call": now()});
        let is_write = steps.iter().any(|&(_, amount)| amount != 0);
        match call.await {
            Ok(balances) => {
                entry["Balances"] = balances.into();
                entry["Return"] = now().into();
            }
            // A refusal promises that nothing happened, and the checker holds it to that.
            Err(status)
                if !is_write || ["NO_QUORUM", "SHUTTING_DOWN"].contains(&&*reason_of(&status)) =>
            {
                return;
            }
            Err(_) => {}
        }
        self.operations.borrow_mut().push(entry);
    }

    /// Some writes are tried once, and the rest are repeated at other nodes under a `request_id`.
    /// Only banks with even numbers take deposits, so in the others the sum is always 0.
    pub async fn act(&self, stage: &Stage, client: u64) {
        let mut random = random(100 + client);
        for number in (0_u64..).take_while(|_| !stage.is_over.get()) {
            let bank = stage.round.get() * BANKS_FOR_EACH_FAULT
                + random.random_range(0..BANKS_FOR_EACH_FAULT);
            let pair = index::sample(&mut random, KEYS.len(), 2);
            let amount = random.random_range(1..100);
            let kind = random.random_range(0..8);
            let steps = match kind {
                0 => vec![(pair.index(0), 0)],
                1..4 => AUDIT.into(),
                _ if bank.is_multiple_of(2) && random.random() => vec![(pair.index(0), amount)],
                _ => vec![(pair.index(0), -amount), (pair.index(1), amount)],
            };
            let method = ["Batch/Execute", "Batch/Transact"][random.random_range(0..2)];
            let mut request = json!({"commands": commands(bank, &steps)});
            let call = async {
                let reply = if kind < 5 {
                    stage.try_call(&mut random, method, request).await?
                } else {
                    request["request_id"] = format!("{client}/{number}").into();
                    stage.call(&mut random, method, request).await
                };
                Ok(balances(&reply))
            };
            self.record(bank, &steps, call).await;
        }
    }

    /// The sum that each audit found, in the banks that take no deposits.
    pub fn sums(&self) -> Vec<i64> {
        let operations = self.operations.borrow();
        let audits = operations
            .iter()
            .filter(|it| it["Steps"] == json!(AUDIT) && it["Bank"].as_u64().unwrap() % 2 == 1);
        audits
            .map(|it| it["Balances"].as_array().unwrap().iter().flat_map(Value::as_i64).sum())
            .collect()
    }

    /// "Ok", "Illegal", or "Unknown" if the checker ran out of time.
    pub fn verdict(&self) -> String {
        let operations = self.operations.borrow();
        let unknown = operations.iter().filter(|it| it["Balances"].is_null()).count();
        println!("{} operations, {unknown} with an unknown outcome", operations.len());
        let checked = run(
            Command::new("go").args(["run", "."]).current_dir("tests/peers/chaos/checker"),
            json!(*operations).to_string(),
        );
        assert!(checked.is_success, "{checked:?}");
        checked.out.trim().into()
    }
}
