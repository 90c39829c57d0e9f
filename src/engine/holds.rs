//! Jobs that wait their turn for keys.
//!
//! **Layout.** A key that any job needs is *held*, and has a line of those jobs in the order of their
//! coming. A job is ready once it is first in all its lines, and leaves them when it has ended.
//!
//! **Invariants.** A job joins all its lines at once, so the oldest is always first in each of its
//! own, and there is no deadlock. Jobs that share a key run in order, and others in any order. Only
//! the thread that applies records holds a key that was free, so to it a free key stays free.
//!
//! **Costs.** O(1) for each key of a job. With no job, a look at any key is one atomic load.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use compact_str::CompactString;
use foldhash::HashMap;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::oneshot;

/// The streams that a held key may reach indirectly once its jobs have run. Many keys can share a list.
pub type Reach = Vec<Arc<[CompactString]>>;

/// Jobs are numbered in the order of their coming.
pub type Ticket = u64;

pub struct Holds<J> {
    state: Mutex<State<J>>,
    has_jobs: AtomicBool,
    has_ready: Condvar,
    has_ended: Condvar,
}

struct State<J> {
    lines: HashMap<CompactString, Line>,
    jobs: BTreeMap<Ticket, Entry<J>>,
    ready: BTreeSet<Ticket>,
    next_ticket: Ticket,
    bytes: u64,
    /// Each is told once the jobs before its ticket have ended.
    watchers: VecDeque<(Ticket, oneshot::Sender<()>)>,
    is_closed: bool,
}

#[derive(Default)]
struct Line {
    tickets: VecDeque<Ticket>,
    reach: Option<Reach>,
}

struct Entry<J> {
    /// `None` while it runs.
    job: Option<J>,
    keys: Vec<CompactString>,
    /// In how many lines another job is ahead of it.
    waits: usize,
    bytes: u64,
}

/// While this lives, no job joins or leaves a line.
pub struct Lines<'a, J> {
    holds: &'a Holds<J>,
    state: MutexGuard<'a, State<J>>,
}

impl<J> Default for Holds<J> {
    fn default() -> Self {
        let state = State {
            lines: HashMap::default(),
            jobs: BTreeMap::new(),
            ready: BTreeSet::new(),
            next_ticket: 0,
            bytes: 0,
            watchers: VecDeque::new(),
            is_closed: false,
        };
        Self {
            state: Mutex::new(state),
            has_jobs: AtomicBool::new(false),
            has_ready: Condvar::new(),
            has_ended: Condvar::new(),
        }
    }
}

impl<J> Lines<'_, J> {
    pub fn is_held(&self, key: &str) -> bool {
        self.state.lines.contains_key(key)
    }

    pub fn held_keys(&self) -> impl Iterator<Item = &CompactString> {
        self.state.lines.keys()
    }

    /// `None` if no job writes to the key.
    pub fn reach(&self, key: &str) -> Option<Reach> {
        self.state.lines.get(key)?.reach.clone()
    }

    /// The memory that the jobs were said to take.
    pub fn bytes(&self) -> u64 {
        self.state.bytes
    }

    /// Every job so far has a lower one.
    pub fn next_ticket(&self) -> Ticket {
        self.state.next_ticket
    }

    /// `keys` has each key that the job writes with its reach afterwards, and any other with none.
    pub fn push(
        &mut self,
        job: J,
        keys: impl IntoIterator<Item = (CompactString, Option<Reach>)>,
        bytes: u64,
    ) {
        let state = &mut *self.state;
        if state.is_closed {
            return;
        }
        let ticket = state.next_ticket;
        let mut entry = Entry { job: Some(job), keys: Vec::new(), waits: 0, bytes };
        for (key, reach) in keys {
            let line = state.lines.entry(key.clone()).or_default();
            line.reach = reach.or(line.reach.take());
            if line.tickets.back() != Some(&ticket) {
                entry.waits += usize::from(!line.tickets.is_empty());
                entry.keys.push(key);
                line.tickets.push_back(ticket);
            }
        }
        if entry.waits == 0 {
            state.ready.insert(ticket);
            self.holds.has_ready.notify_one();
        }
        state.next_ticket += 1;
        state.bytes += bytes;
        state.jobs.insert(ticket, entry);
        self.holds.has_jobs.store(true, Ordering::SeqCst);
    }
}

impl<J> Holds<J> {
    pub fn lines(&self) -> Lines<'_, J> {
        Lines { holds: self, state: self.state.lock() }
    }

    pub fn has_jobs(&self) -> bool {
        self.has_jobs.load(Ordering::SeqCst)
    }

    pub fn has_any<'a>(&self, keys: impl IntoIterator<Item = &'a str>) -> bool {
        self.has_jobs() && {
            let lines = self.lines();
            keys.into_iter().any(|key| lines.is_held(key))
        }
    }

    /// Waits for a job to be ready. `None` once closed.
    pub fn take(&self) -> Option<(Ticket, J)> {
        let mut state = self.state.lock();
        self.has_ready.wait_while(&mut state, |it| it.ready.is_empty() && !it.is_closed);
        state.take_before(Ticket::MAX)
    }

    /// Waits for a job before this ticket to be ready. `None` once they have all ended.
    pub fn take_before(&self, ticket: Ticket) -> io::Result<Option<(Ticket, J)>> {
        let mut state = self.state.lock();
        loop {
            if state.is_closed {
                return Err(io::Error::other("the partition has stopped"));
            }
            let taken = state.take_before(ticket);
            if taken.is_some() || state.has_ended_before(ticket) {
                return Ok(taken);
            }
            self.has_ended.wait(&mut state);
        }
    }

    /// One of the jobs that are ready, which are given oldest first.
    pub fn take_chosen(&self, choose: impl FnOnce(usize) -> usize) -> Option<(Ticket, J)> {
        let mut state = self.state.lock();
        let count = Some(state.ready.len()).filter(|&count| count > 0)?;
        let ticket = *state.ready.iter().nth(choose(count))?;
        state.start(ticket)
    }

    /// Ends a job that was taken.
    pub fn release(&self, ticket: Ticket) {
        let state = &mut *self.state.lock();
        let Some(ended) = state.jobs.remove(&ticket) else { return };
        state.bytes -= ended.bytes;
        let mut readied = 0;
        for key in ended.keys {
            let line = state.lines.get_mut(&key).expect("the job is in its lines");
            line.tickets.pop_front();
            let Some(&next) = line.tickets.front() else {
                state.lines.remove(&key);
                continue;
            };
            let entry = state.jobs.get_mut(&next).expect("a line has only jobs that are here");
            entry.waits -= 1;
            if entry.waits == 0 {
                state.ready.insert(next);
                readied += 1;
            }
        }
        (0..readied).for_each(|_| _ = self.has_ready.notify_one());
        while state.watchers.front().is_some_and(|it| state.has_ended_before(it.0)) {
            _ = state.watchers.pop_front().map(|(_, watcher)| watcher.send(()));
        }
        self.has_jobs.store(!state.jobs.is_empty(), Ordering::SeqCst);
        self.has_ended.notify_all();
    }

    /// The receiver hears once the jobs so far have ended. `None` if there are none.
    pub fn watch(&self) -> Option<oneshot::Receiver<()>> {
        let mut state = self.has_jobs().then(|| self.state.lock())?;
        let (watcher, ended) = oneshot::channel();
        let ticket = state.next_ticket;
        (!state.jobs.is_empty()).then(|| state.watchers.push_back((ticket, watcher)))?;
        Some(ended)
    }

    /// Drops every job that has not started, and any that comes later. Their keys stay held.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        state.ready.clear();
        state.watchers.clear();
        state.jobs.clear();
        self.has_ready.notify_all();
        self.has_ended.notify_all();
    }
}

impl<J> State<J> {
    fn has_ended_before(&self, ticket: Ticket) -> bool {
        self.jobs.first_key_value().is_none_or(|(&oldest, _)| oldest >= ticket)
    }

    fn take_before(&mut self, end: Ticket) -> Option<(Ticket, J)> {
        self.start(*self.ready.range(..end).next()?)
    }

    fn start(&mut self, ticket: Ticket) -> Option<(Ticket, J)> {
        self.ready.remove(&ticket);
        Some((ticket, self.jobs.get_mut(&ticket)?.job.take()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_waits_for_the_earlier_ones_that_share_a_key_and_for_no_other() {
        let holds = Holds::default();
        for keys in [&["a"][..], &["a", "b", "a"], &["b"], &["c"]] {
            holds.lines().push(keys.concat(), keys.iter().map(|&key| (key.into(), None)), 1);
        }
        let mut ended = holds.watch().unwrap();
        let mut rounds = Vec::new();
        while holds.has_jobs() {
            assert!(ended.try_recv().is_err());
            let (tickets, jobs): (Vec<_>, Vec<_>) =
                std::iter::from_fn(|| holds.take_chosen(|_| 0)).unzip();
            tickets.into_iter().for_each(|ticket| holds.release(ticket));
            rounds.push(jobs.join(" "));
        }
        assert_eq!(rounds, ["a c", "aba", "b"]);
        assert!(ended.try_recv().is_ok() && !holds.has_any(["a", "b", "c"]));
        assert_eq!(holds.lines().bytes(), 0);
    }
}
