//! The handlers' tasks, and the limit on their time.

use std::collections::HashMap;
use std::time::Duration;

use tokio::task::{self, AbortHandle, JoinSet};
use tokio::time::Instant;

use super::{Failure, Transaction};

/// How long an aborted task gets to end before it counts as hung.
const ABORT_GRACE: Duration = Duration::from_millis(500);

pub(super) type Outcome = Result<Transaction, Failure>;

/// One delivery of an entry.
pub(super) struct Attempt {
    pub id: String,
    pub deliveries: u64,
}

struct Running {
    attempt: Attempt,
    since: Instant,
    task: AbortHandle,
}

pub(super) struct Handlers {
    concurrency: usize,
    pub max_time: Duration,
    /// Each task has a slot, and is in either `running` or `aborted`.
    tasks: JoinSet<Outcome>,
    running: HashMap<task::Id, Running>,
    /// With the end of each one's grace, until that has passed.
    aborted: HashMap<task::Id, Option<Instant>>,
    /// No later than the next time at which `abort_overdue` has something to do.
    pub check_at: Option<Instant>,
}

impl Handlers {
    pub fn new(concurrency: usize, max_time: Duration) -> Self {
        Self {
            concurrency,
            max_time,
            tasks: JoinSet::new(),
            running: HashMap::new(),
            aborted: HashMap::new(),
            check_at: None,
        }
    }

    pub fn free_slots(&self) -> usize {
        self.concurrency - self.tasks.len()
    }

    /// Whether any handler is still within its time.
    pub fn is_any_running(&self) -> bool {
        !self.running.is_empty()
    }

    /// Whether every slot is held by a handler that an abort did not end, as it blocks its thread.
    pub fn are_all_hung(&self) -> bool {
        self.aborted.len() == self.concurrency && self.aborted.values().all(Option::is_none)
    }

    pub fn start(
        &mut self,
        attempt: Attempt,
        work: impl Future<Output = Outcome> + Send + 'static,
    ) {
        let since = Instant::now();
        let task = self.tasks.spawn(work);
        self.running.insert(task.id(), Running { attempt, since, task });
        self.check_at = self.check_at.into_iter().chain(since.checked_add(self.max_time)).min();
    }

    /// Waits for a task to end, and gives its result unless it was aborted. It is safe to cancel.
    pub async fn next(&mut self) -> Option<(Attempt, Outcome)> {
        let (task, outcome) = match self.tasks.join_next_with_id().await {
            Some(Ok(joined)) => joined,
            Some(Err(panic)) => (panic.id(), Err(panic.into())),
            None => std::future::pending().await,
        };
        self.aborted.remove(&task);
        self.running.remove(&task).map(|running| (running.attempt, outcome))
    }

    /// Aborts the handlers that have used up their time, and gives what they were working on.
    pub fn abort_overdue(&mut self) -> Vec<Attempt> {
        let now = Instant::now();
        let mut attempts = Vec::new();
        for (task, running) in self.running.extract_if(|_, it| now - it.since >= self.max_time) {
            running.task.abort();
            self.aborted.insert(task, Some(now + ABORT_GRACE));
            attempts.push(running.attempt);
        }
        for grace in self.aborted.values_mut() {
            grace.take_if(|end| *end <= now);
        }
        let limits = self.running.values().filter_map(|it| it.since.checked_add(self.max_time));
        self.check_at = limits.chain(self.aborted.values().flatten().copied()).min();
        attempts
    }
}
