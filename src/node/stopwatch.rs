//! The time of one call, and what it was about.
//!
//! Each protocol times its own calls. What only the layers below know, they note through a task-local,
//! so that no signature on the way has to carry it.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::time::{Duration, Instant};

use compact_str::CompactString;

use crate::access::Credential;
use crate::api::Command;
use crate::engine::Handler;

/// One more than a log line shows of a key, so that it can say that there is more.
const KEY_BYTES: usize = 65;

tokio::task_local! {
    static NOTES: RefCell<Notes>;
}

#[derive(Default)]
struct Notes {
    subject: Option<Subject>,
    waited: Duration,
    waiting_since: Option<Instant>,
}

/// A call's commands, by the first of them.
pub struct Subject {
    pub command: Option<&'static str>,
    pub key: Option<CompactString>,
    pub commands: usize,
    pub credential: Credential,
}

pub struct Stopwatch {
    started: Instant,
    notes: Notes,
}

impl Stopwatch {
    pub fn since(started: impl Into<Instant>) -> Self {
        Self { started: started.into(), notes: Notes::default() }
    }

    /// What the call notes is kept even if this is dropped before its end.
    pub fn time<T>(
        &mut self,
        mut call: Pin<&mut impl Future<Output = T>>,
    ) -> impl Future<Output = T> {
        poll_fn(move |context| {
            NOTES.sync_scope(std::mem::take(&mut self.notes).into(), || {
                let polled = call.as_mut().poll(context);
                self.notes = NOTES.with(RefCell::take);
                polled
            })
        })
    }

    /// The time so far, and the same without the waits for entries.
    pub(super) fn read(&self) -> (Duration, Duration) {
        let now = Instant::now();
        let busy = self.notes.waiting_since.unwrap_or(now) - self.started;
        (now - self.started, busy.saturating_sub(self.notes.waited))
    }

    pub(super) fn subject(&self) -> Option<&Subject> {
        self.notes.subject.as_ref()
    }
}

/// Does nothing outside a call that is being timed, as in a subscription after its start.
fn note(change: impl FnOnce(&mut Notes)) {
    _ = NOTES.try_with(|notes| change(&mut notes.borrow_mut()));
}

pub fn note_commands(commands: &[Command], credential: Credential) {
    note(|notes| {
        let first = commands.first();
        let key = first.and_then(|command| command.keys().iter().next());
        notes.subject = Some(Subject {
            command: first.and_then(Command::rpc),
            key: key.map(|key| key[..key.ceil_char_boundary(KEY_BYTES)].into()),
            commands: commands.len(),
            credential,
        });
    });
}

/// While this lives, the call is waiting for entries.
pub struct Pause(());

pub fn pause() -> Pause {
    note(|notes| notes.waiting_since = Some(Instant::now()));
    Pause(())
}

impl Drop for Pause {
    fn drop(&mut self) {
        note(|notes| {
            notes.waited += notes.waiting_since.take().map_or(Duration::ZERO, |it| it.elapsed())
        });
    }
}
