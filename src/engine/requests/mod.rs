//! The replies to recent writes that carried a request ID, so that a repeat changes nothing.
//!
//! **Layout.** A reply is in a table in memory until a checkpoint puts it on disk, behind a filter.
//! Long ones are compressed, since most of their bytes are entry IDs that differ in a digit or two.
//!
//! **Invariants.** A reply counts until the time that it carries, and nothing pushes it out sooner. So
//! no result depends on where a replica has it, or on when that drops it. The time is the log's, plus
//! what rewinds took from that, so an expired reply never comes back. Errors are not kept: they changed
//! nothing, so a repeat may try again.
//!
//! **Costs.** A new ID takes a hash and a look at the filters. A repeat is a job, and may read the disk.

mod first;

use std::io;
use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;
use parking_lot::Mutex;
use prost::Message;
use smallvec::SmallVec;

use self::first::FirstWindow;
pub use self::first::RowChanges;
use super::answer::Answer;
use super::changes::Epoch;
use super::keyspace::Keyspace;
use crate::api::reply::Response;
use crate::api::{ExecuteResponse, Quoted, Reason, Result};
use crate::format::{KeptReply, Proposal, RequestRow, WindowRule, request_hash};
use crate::storage::{CheckpointFiles, RowKey, SavedReplies, Table};

/// What a reply takes in memory besides its own bytes.
const KEPT_BYTES: usize = 192;

/// Compressing a reply of up to this size takes longer than making it, and gains nothing.
const PLAIN_BYTES_MAX: usize = 128;

/// By ID. Each token may have used one.
type ReplyTable = HashMap<u128, SmallVec<[Arc<KeptReply>; 1]>>;

#[derive(Default)]
pub struct RequestWindow(Mutex<State>);

#[derive(Default)]
struct State {
    /// It has all the replies while the state's version is the first, and none later.
    first: FirstWindow,
    /// By epoch.
    recent: [ReplyTable; 2],
    /// Those of epochs that have ended, until they are on disk.
    unsaved: Vec<Arc<ReplyTable>>,
    saved: Option<Arc<dyn SavedReplies>>,
    rewound_ms: u64,
    /// The ID that was hashed last. A write looks its own up, and then keeps its reply.
    hashed: (String, u128),
}

/// The replies that a request may be a repeat of.
pub struct Lookup {
    id: u128,
    now_ms: u64,
    in_memory: Vec<Arc<KeptReply>>,
    /// Unless its filters rule the ID out.
    saved: Option<Arc<dyn SavedReplies>>,
}

impl Lookup {
    /// Otherwise, `finish` may read the disk or decode a large reply.
    pub fn is_surely_new(&self) -> bool {
        self.saved.is_none() && self.in_memory.is_empty()
    }

    /// What to answer, if the proposal's ID is in use.
    pub fn finish(self, proposal: &Proposal) -> io::Result<Option<Result<Answer>>> {
        let on_disk = self.saved.map(|saved| saved.find(self.id)).transpose()?.unwrap_or_default();
        let all = self.in_memory.iter().map(|it| &**it).chain(&on_disk);
        // Version 1 has no tokens in its records, so its IDs are everyone's.
        let is_own = |it: &&KeptReply| {
            it.token.as_ref().zip(proposal.token.as_ref()).is_none_or(|(own, other)| own == other)
        };
        let own = all.filter(is_own).filter(|it| it.expires_ms >= self.now_ms);
        let first = own.min_by_key(|it| (it.fingerprint != proposal.fingerprint, &it.token));
        Ok(first.map(|first| {
            if first.fingerprint != proposal.fingerprint {
                let id = Quoted(&proposal.request_id);
                let message = format!("request_id {id} was already used for a different request");
                return Err(Reason::RequestIdReused.error(message));
            }
            let encoded = match first.is_plain {
                true => first.reply.clone(),
                false => {
                    lz4_flex::decompress_size_prepended(&first.reply).expect("we compressed it")
                }
            };
            Ok(Answer::Many(ExecuteResponse::decode(&encoded[..]).expect("we encoded it")))
        }))
    }
}

/// For writes. `keyspace` gives the time and the rules of the write's record.
impl RequestWindow {
    pub fn look_up(&self, request_id: &str, keyspace: &Keyspace) -> Lookup {
        let mut state = self.0.lock();
        let id = state.hash(request_id);
        let tables = state.recent.iter().chain(state.unsaved.iter().map(|it| &**it));
        let in_tables = tables.filter_map(|table| table.get(&id)).flatten().cloned();
        let in_first = state.first.get(request_id).map(|row| Arc::new(kept_of(row, u64::MAX)));
        Lookup {
            id,
            now_ms: state.steady_ms(keyspace.time_ms()),
            in_memory: in_tables.chain(in_first).collect(),
            saved: state.saved.as_ref().filter(|saved| saved.may_have(id)).cloned(),
        }
    }

    /// Keeps a first reply. Hands it back, with the bytes that the next checkpoint has to save for it.
    pub fn keep(&self, proposal: &Proposal, answer: Answer, keyspace: &Keyspace) -> (Answer, u64) {
        // A blocked group read tries again under the same ID, until it gets something.
        let is_empty_fetch = matches!(&answer, Answer::One(one)
            if matches!(&**one, Response::StreamFetchGroup(fetched) if fetched.batches.is_empty()));
        if is_empty_fetch {
            return (answer, 0);
        }
        let response = answer.into_many();
        let mut reply = response.encode_to_vec();
        let is_plain = reply.len() <= PLAIN_BYTES_MAX && keyspace.version().has_shared_settings();
        if !is_plain {
            // A copy drops the capacity that was reserved for the worst case.
            reply = lz4_flex::compress_prepend_size(&reply).as_slice().to_vec();
        }
        let bytes = (KEPT_BYTES + reply.len()) as u64;
        let &Proposal { ref request_id, ref token, fingerprint, .. } = proposal;
        let time_ms = keyspace.time_ms();
        if keyspace.version().has_shared_settings() {
            let epoch = keyspace.epoch();
            let mut state = self.0.lock();
            let id = state.hash(request_id);
            let now_ms = state.steady_ms(time_ms);
            let expires_ms = now_ms.saturating_add(keyspace.request_window_ms());
            let token = token.clone();
            let kept = KeptReply {
                token,
                fingerprint,
                expires_ms,
                reply,
                is_plain,
                ..KeptReply::with_id(id)
            };
            let uses = state.recent[epoch.index()].entry(id).or_default();
            uses.retain(|earlier| earlier.expires_ms >= now_ms);
            uses.push(kept.into());
        } else {
            let row = RequestRow { request_id: request_id.clone(), fingerprint, time_ms, reply };
            self.0.lock().first.push(row);
        }
        (Answer::Many(response), bytes)
    }

    /// Comes before each record's proposals.
    pub fn begin_record(&self, rule: WindowRule, keyspace: &Keyspace) {
        let state = &mut *self.0.lock();
        match rule {
            WindowRule::Cut { age_ms, bytes } => state.first.cut(age_ms, bytes, keyspace.time_ms()),
            WindowRule::Keep { ms } => {
                keyspace.set_request_window_ms(ms);
                while let Some(row) = state.first.pop() {
                    let kept = kept_of(&row, state.steady_ms(row.time_ms).saturating_add(ms));
                    let table = &mut state.recent[keyspace.epoch().index()];
                    table.entry(kept.id()).or_default().push(kept.into());
                }
            }
        }
    }

    pub fn note_rewind(&self, by_ms: u64) {
        self.0.lock().rewound_ms += by_ms;
    }

    pub fn rewound_ms(&self) -> u64 {
        self.0.lock().rewound_ms
    }
}

/// For checkpoints.
impl RequestWindow {
    pub fn take_changed_rows(&self) -> RowChanges {
        self.0.lock().first.take_dirty()
    }

    /// Call it once the epoch's jobs have ended.
    pub fn close_epoch(&self, epoch: Epoch) {
        let mut state = self.0.lock();
        let table = std::mem::take(&mut state.recent[epoch.index()]);
        state.unsaved.extend((!table.is_empty()).then(|| table.into()));
    }

    /// When the last of the replies expires that no save has taken yet.
    pub fn unsaved_expiry_ms(&self) -> Option<u64> {
        let tables = self.0.lock().unsaved.clone();
        tables.iter().flat_map(|table| table.values().flatten()).map(|it| it.expires_ms).max()
    }

    /// Moves the replies of closed epochs to disk, and drops what expired before `steady_ms`.
    pub fn save(&self, files: &mut dyn CheckpointFiles, steady_ms: u64) -> io::Result<()> {
        let tables = self.0.lock().unsaved.clone();
        let replies = tables.iter().flat_map(|table| table.values().flatten()).map(|it| &**it);
        let replies = replies.filter(|it| it.expires_ms >= steady_ms);
        let sorted = replies.map(|it| (it.id(), it)).sorted_unstable_by_key(|it| it.0);
        files.add_replies(&sorted.map(|it| it.1).collect_vec(), steady_ms)?;
        let mut state = self.0.lock();
        state.saved = Some(files.replies());
        state.unsaved.clear();
        Ok(())
    }

    pub fn load(&self, files: &dyn CheckpointFiles) -> io::Result<()> {
        let rewound_ms = files.summary().rewound_ms;
        let mut state = State { saved: Some(files.replies()), rewound_ms, ..State::default() };
        for row in files.scan(Table::Requests) {
            let (key, bytes) = row?;
            let is_restored = match (key, RequestRow::decode(&*bytes)) {
                (RowKey::Request(sequence), Ok(row)) => state.first.restore(sequence, row),
                _ => false,
            };
            if !is_restored {
                return Err(files.unsound(key));
            }
        }
        *self.0.lock() = state;
        Ok(())
    }
}

impl State {
    /// The ID must not be empty.
    fn hash(&mut self, request_id: &str) -> u128 {
        if self.hashed.0 != request_id {
            request_id.clone_into(&mut self.hashed.0);
            self.hashed.1 = request_hash(request_id);
        }
        self.hashed.1
    }

    fn steady_ms(&self, time_ms: u64) -> u64 {
        time_ms.saturating_add(self.rewound_ms)
    }
}

fn kept_of(row: &RequestRow, expires_ms: u64) -> KeptReply {
    let id = request_hash(&row.request_id);
    let reply = row.reply.clone();
    KeptReply { fingerprint: row.fingerprint, expires_ms, reply, ..KeptReply::with_id(id) }
}
