//! Increments and reads of counters, with the times of each call and its return.

use std::cell::RefCell;
use std::process::Command;
use std::time::Instant;

use rand::Rng;
use serde_json::{Value, json};
use tonic::Status;

use super::{Stage, random};
use crate::support::{reason_of, run};

pub const KEY: &str = "counters";

/// The checker's work doubles with each increment whose outcome is unknown, so each fault has its own.
const COUNTERS_FOR_EACH_FAULT: u64 = 4;

pub struct History {
    started: Instant,
    operations: RefCell<Vec<Value>>,
}

impl History {
    pub fn new() -> Self {
        Self { started: Instant::now(), operations: RefCell::default() }
    }

    pub async fn record(
        &self,
        counter: u64,
        is_write: bool,
        call: impl AsyncFnOnce(Value) -> Result<Value, Status>,
    ) {
        let operation =
            json!({"bits": 32, "offset": 32 * counter, "increment": is_write.then_some(1)});
        let called = self.started.elapsed().as_nanos() as u64;
        let reply = call(json!({"key": KEY, "operations": [operation]})).await;
        let mut entry = json!({"Counter": counter, "IsWrite": is_write, "Call": called});
        match reply {
            Ok(reply) => {
                entry["Value"] =
                    reply["results"][0]["value"].as_str().unwrap().parse::<u64>().unwrap().into();
                entry["Return"] = (self.started.elapsed().as_nanos() as u64).into();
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
    pub async fn act(&self, stage: &Stage, client: u64) {
        let mut random = random(100 + client);
        for number in (0_u64..).take_while(|_| !stage.is_over.get()) {
            let counter = stage.round.get() * COUNTERS_FOR_EACH_FAULT
                + random.random_range(0..COUNTERS_FOR_EACH_FAULT);
            let kind = random.random_range(0..8);
            let call = async |mut request: Value| {
                if kind < 5 {
                    return stage.try_call(&mut random, "Bitmap/Fields", request).await;
                }
                request["request_id"] = format!("{client}/{number}").into();
                Ok(stage.call(&mut random, "Bitmap/Fields", request).await)
            };
            self.record(counter, kind >= 4, call).await;
        }
    }

    /// "Ok", "Illegal", or "Unknown" if the checker ran out of time.
    pub fn verdict(&self) -> String {
        let operations = self.operations.borrow();
        let unknown = operations.iter().filter(|it| it["Value"].is_null()).count();
        println!("{} operations, {unknown} with an unknown outcome", operations.len());
        let checked = run(
            Command::new("go").args(["run", "."]).current_dir("tests/peers/chaos/checker"),
            json!(*operations).to_string(),
        );
        assert!(checked.is_success, "{checked:?}");
        checked.out.trim().into()
    }
}
