//! The agreed log, and what each of its records must lead to.
//!
//! The reference is a bare engine with one shard. It is given each record once, runs its steps in
//! order, and never checkpoints or restarts.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;

use fourfold::api::reply::Response;
use fourfold::api::{ExecuteResponse, Result};
use fourfold::engine::Effort;
use fourfold::engine::Unready;
use fourfold::engine::{Effect, Engine, Handler, MayBlock, WriteResult};
use fourfold::format::proposal::Action;
use fourfold::format::{Origin, Proposal, Record, SharedSettings};
use fourfold::partition::Partition;
use prost::Message;
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use crate::support::{typed, workload};

/// The whole state is compared after every so many records.
const STATE_INTERVAL: u64 = 40;

pub struct Log {
    pub records: Vec<Vec<u8>>,
    reference: Engine,
    settings: Option<SharedSettings>,
    last_origins: BTreeMap<u64, Origin>,
    /// By the proposal's `reply_bytes`, which differs for each.
    pub replies: BTreeMap<u64, Result<Vec<Response>>>,
    /// By index.
    states: BTreeMap<u64, u64>,
    pub digests: BTreeMap<u64, u64>,
    /// The RPCs that have written with no error.
    pub written: BTreeSet<&'static str>,
    pub repeats: usize,
}

pub fn responses(result: WriteResult) -> Result<Vec<Response>> {
    Ok(result?.finish()?.into_many().results.into_iter().flat_map(|it| it.response).collect())
}

/// `None` while members have expired that no record has removed. A read would have one made.
pub fn state(engine: &Engine) -> Option<ExecuteResponse> {
    let commands = [workload::reads(), workload::later_reads()].concat();
    let reads = Action::Batch(typed("ExecuteRequest", json!({"commands": commands})));
    match engine.read(&reads, 0, u64::MAX >> 1, MayBlock::Yes) {
        Err(Unready::Overdue) => None,
        read => Some(read.unwrap().unwrap().finish().unwrap().into_many()),
    }
}

fn state_hash(engine: &Engine) -> u64 {
    state(engine).map_or(0, |state| xxh3_64(&state.encode_to_vec()))
}

impl Log {
    pub fn new() -> Self {
        Self {
            records: Vec::new(),
            reference: Engine::new(NonZeroUsize::MIN, Effort(u64::MAX)),
            settings: None,
            last_origins: BTreeMap::new(),
            replies: BTreeMap::new(),
            states: BTreeMap::new(),
            digests: BTreeMap::new(),
            written: BTreeSet::new(),
            repeats: 0,
        }
    }

    pub fn last_index(&self) -> u64 {
        self.records.len() as u64
    }

    pub fn reference(&self) -> &Engine {
        &self.reference
    }

    pub fn append(&mut self, record: &Record) {
        self.records.push(record.encode_to_vec());
        let origin = record.origin.unwrap();
        let order = |origin: &Origin| (origin.incarnation, origin.sequence);
        if self.last_origins.get(&origin.disk).is_some_and(|last| order(last) >= order(&origin)) {
            self.repeats += 1;
        } else {
            self.last_origins.insert(origin.disk, origin);
            self.apply(record);
        }
        if self.last_index().is_multiple_of(STATE_INTERVAL) {
            self.states.insert(self.last_index(), state_hash(&self.reference));
        }
    }

    /// Holds a replica that has applied this many records to the reference.
    pub fn check_state(&self, index: u64, partition: &Partition) {
        if let Some(&expected) = self.states.get(&index) {
            partition.finish_jobs().unwrap();
            assert!(
                state_hash(partition.engine()) == expected,
                "the state differs at record {index}"
            );
        }
    }

    fn apply(&mut self, record: &Record) {
        self.settings = record.settings.or(self.settings);
        let results = self.reference.apply_to_the_end(record.clone(), self.settings).unwrap();
        for (proposal, result) in record.proposals.iter().zip(results) {
            let reply = responses(result);
            self.note_writes(proposal, reply.as_deref().unwrap_or_default());
            assert!(self.replies.insert(proposal.reply_bytes, reply).is_none());
        }
        if let Some(digest) = record.audit.as_ref().and_then(|it| self.reference.digest(it)) {
            self.digests.insert(self.last_index(), digest.hash);
        }
    }

    fn note_writes(&mut self, proposal: &Proposal, responses: &[Response]) {
        let commands = proposal.action.iter().flat_map(Action::commands);
        for (command, response) in commands.zip(responses) {
            if command.effect() != Effect::Read && !matches!(response, Response::Error(_)) {
                self.written.extend(command.rpc());
            }
        }
    }
}
