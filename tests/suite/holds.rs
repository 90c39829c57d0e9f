//! Long work delays only its own keys. The tests stand in for a partition's threads, so a job stays
//! unrun for as long as they like.

use std::num::NonZeroUsize;
use std::sync::Arc;

use fourfold::api::reply::Response;
use fourfold::api::{Command, Reason};
use fourfold::engine::{Effort, Handler, MayBlock, Unready, WriteResult};
use fourfold::format::proposal::Action;
use fourfold::format::{Proposal, Version};
use fourfold::node::Settings;
use fourfold::partition::{Clock, Draft, Options, Partition};
use fourfold::storage::log::Position;
use fourfold::storage::{DataDir, Store};
use futures_util::FutureExt;
use prost::Message;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::{oneshot, watch};

use crate::support::{START_MS, quick_directory, typed};

pub type Reply = oneshot::Receiver<WriteResult>;

pub struct Rig {
    pub partition: Arc<Partition>,
    store: Store,
    time_ms: watch::Sender<u64>,
    _directory: (DataDir, TempDir),
}

pub fn command(json: Value) -> Command {
    typed("Command", json)
}

fn set_bit(key: &str) -> Value {
    json!({"bitmap_set_bit": {"key": key, "offset": 7, "value": true}})
}

pub fn add_cars(key: &str, numbers: std::ops::Range<u32>) -> Value {
    let car = |it: u32| json!({"name": it.to_string(), "position": {"longitude": f64::from(it) / 1e5, "latitude": 0}});
    json!({"geo_add": {"key": key, "members": Vec::from_iter(numbers.map(car))}})
}

pub fn store_cars(key: &str, destination: &str) -> Value {
    let search =
        json!({"key": key, "from_position": {"longitude": 0, "latitude": 0}, "radius": 1e6});
    json!({"geo_search_store": {"search": search, "destination": destination}})
}

fn count_cars(key: &str) -> Command {
    command(json!({"geo_count": {"key": key}}))
}

pub fn has_answer(reply: &mut Reply) -> bool {
    reply.try_recv().is_ok_and(|result| result.is_ok())
}

impl Rig {
    pub fn new() -> Self {
        let directory = quick_directory();
        let data_dir = DataDir::open(directory.path()).unwrap();
        let mut store = Store::open(&data_dir, Default::default()).unwrap();
        let (time_ms, shown) = watch::channel(START_MS);
        let partition = Self::open(&mut store, Clock::manual(shown));
        partition.upgrade(Version::CURRENT, partition.options().settings);
        Self { partition, store, time_ms, _directory: (data_dir, directory) }
    }

    fn open(store: &mut Store, clock: Clock) -> Arc<Partition> {
        let options = Options {
            shards: NonZeroUsize::MIN,
            short_write: Effort::SHORT_WRITE,
            queue_bytes: 4 << 20,
            checkpoint_bytes: u64::MAX >> 8,
            ..Settings::new("".into(), None).replica().partition
        };
        Partition::open(options, clock, store, None).unwrap().into()
    }

    pub fn submit(&self, json: Value, request_id: &str) -> fourfold::api::Result<Reply> {
        let action = Some(Action::Command(Box::new(command(json))));
        let request_id = request_id.into();
        self.partition.submit(Proposal {
            action,
            request_id,
            reply_bytes: 1 << 20,
            ..<_>::default()
        })
    }

    /// Applies all that waits, and returns the size of each record.
    pub fn apply(&self) -> Vec<usize> {
        let drafts = std::iter::from_fn(|| self.partition.next_record(MayBlock::No));
        Vec::from_iter(drafts.map(|draft| self.apply_draft(draft)))
    }

    pub fn apply_draft(&self, mut draft: Draft) -> usize {
        self.partition.stamp(&mut draft.record);
        let bytes = draft.record.encoded_len();
        let position = Position { index: self.partition.applied_index() + 1, term: 0 };
        self.partition.apply_draft(position, draft, bytes).unwrap();
        bytes
    }

    pub fn start(&self, json: Value) -> Reply {
        let reply = self.submit(json, "").unwrap();
        self.apply();
        reply
    }

    pub fn start_batch(&self, commands: Value) -> Reply {
        let action = Some(Action::Batch(typed("ExecuteRequest", json!({"commands": commands}))));
        let reply =
            self.partition.submit(Proposal { action, reply_bytes: 1 << 20, ..<_>::default() });
        self.apply();
        reply.unwrap()
    }

    pub fn advance_ms(&self, step: u64) {
        self.time_ms.send_modify(|now| *now += step);
    }

    pub fn write(&self, json: Value) {
        let mut reply = self.start(json);
        self.partition.finish_jobs().unwrap();
        assert!(has_answer(&mut reply));
    }

    pub fn read(&self, command: &Command) -> Result<Response, Unready> {
        let read = self.partition.engine().read(command, 0, 1 << 20, MayBlock::Yes);
        read.map(|outcome| outcome.unwrap().finish().unwrap())
    }

    pub fn cars(&self, key: &str) -> Result<u64, Unready> {
        self.read(&count_cars(key)).map(count)
    }

    fn checkpoint(&mut self) {
        let cut = self.partition.cut(&mut self.store).unwrap();
        self.partition.save(cut, &mut self.store).unwrap();
    }

    /// The last checkpoint, with no log.
    fn reopen(&mut self) {
        self.partition = Self::open(&mut self.store, self.partition.clock().clone());
    }
}

fn count(response: Response) -> u64 {
    match response {
        Response::GeoCount(it) => it.count(),
        Response::KeyCount(it) => it.count(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_long_write_holds_the_key_that_it_writes_and_no_other() {
    let rig = Rig::new();
    rig.write(add_cars("cars", 0..5000));
    let mut store = rig.submit(store_cars("cars", "near"), "once").unwrap();
    let mut repeat = rig.submit(store_cars("cars", "near"), "once").unwrap();
    let mut behind = rig.start(add_cars("near", 9000..9001));
    let mut bystander = rig.start(set_bit("other"));
    assert_eq!(
        [&mut store, &mut repeat, &mut behind, &mut bystander].map(has_answer),
        [false, false, false, true]
    );

    // The source is only pinned, and the store still finds it as its own record did.
    let mut moved = rig.start(add_cars("cars", 5000..5010));
    assert!(has_answer(&mut moved));
    assert_eq!([rig.cars("cars"), rig.cars("near")], [Ok(5010), Err(Unready::WouldWait)]);

    let mut read = Box::pin(rig.partition.pin(vec!["near".into()]));
    assert!((&mut read).now_or_never().is_none());
    let mut later = rig.start(json!({"key_delete": {"keys": ["near"]}}));
    rig.partition.finish_jobs().unwrap();
    assert_eq!([&mut store, &mut repeat, &mut behind, &mut later].map(has_answer), [true; 4]);
    let pinned = read.now_or_never().unwrap().unwrap();
    let read = rig.partition.engine().read_pinned(&pinned, &count_cars("near"), 0, 1 << 20);
    assert_eq!(count(read.unwrap().unwrap().finish().unwrap()), 5001);
    assert_eq!(rig.cars("near"), Ok(0));
}

#[test]
fn a_long_read_takes_no_lock_and_its_keys_are_written_meanwhile() {
    let rig = Rig::new();
    rig.write(add_cars("cars", 0..20_000));
    let search = store_cars("cars", "")["geo_search_store"]["search"].clone();
    let search = command(json!({"geo_search": search}));
    let quick = rig.partition.engine().read(&search, 0, 1 << 20, MayBlock::No);
    assert_eq!(quick.err(), Some(Unready::WouldWait));

    let pinned = rig.partition.pin(vec!["cars".into()]).now_or_never().unwrap().unwrap();
    pinned.inspect(&search.keys(), |_| {
        // Copying the set is long work too.
        let mut moved = rig.start(add_cars("cars", 20_000..20_001));
        let mut bystander = rig.start(set_bit("other"));
        assert_eq!([&mut moved, &mut bystander].map(has_answer), [false, true]);
        rig.partition.finish_jobs().unwrap();
        assert!(has_answer(&mut moved));
    });
    let read = rig.partition.engine().read_pinned(&pinned, &count_cars("cars"), 0, 1 << 20);
    assert_eq!(count(read.unwrap().unwrap().finish().unwrap()), 20_000);
    assert_eq!(rig.cars("cars"), Ok(20_001));
}

#[test]
fn a_write_waits_for_the_fence_streams_that_a_job_before_it_will_set() {
    let rig = Rig::new();
    let circle = json!({"center": {"longitude": 0, "latitude": 0}, "radius": 100});
    let fences = [json!({"name": "depot", "circle": circle, "stream_key": "events"})];
    rig.start(json!({"geo_set_fences": {"key": "cars", "fences": fences, "report_present": true}}));
    rig.start(json!({"key_rename": {"key": "cars", "destination": "vans"}}));
    rig.start(add_cars("vans", 0..1));
    let mut trim = rig.start(json!({"stream_trim": {"key": "events", "trim": {"max_length": 0}}}));
    // Always the newest that can run.
    while rig.partition.run_chosen_job(|ready| ready - 1) {}
    let trimmed = trim.try_recv().unwrap().unwrap().finish().unwrap().into_one().unwrap();
    assert!(matches!(trimmed, Response::StreamTrim(it) if it.removed() == 1));
}

#[test]
fn a_checkpoint_has_the_jobs_before_its_cut_and_nothing_after() {
    let mut rig = Rig::new();
    rig.write(add_cars("cars", 0..5000));
    rig.write(add_cars("vans", 0..10));
    rig.start(store_cars("cars", "near"));
    let cut = rig.partition.cut(&mut rig.store).unwrap();
    rig.start(add_cars("near", 9000..9001));
    rig.start(add_cars("vans", 10..20));
    rig.start(store_cars("cars", "later"));
    rig.start(json!({"key_flush": {}}));
    rig.partition.save(cut, &mut rig.store).unwrap();
    rig.reopen();
    let keys = ["cars", "near", "vans", "later"];
    assert_eq!(keys.map(|key| rig.cars(key).unwrap()), [5000, 5000, 10, 0]);

    rig.write(json!({"key_flush": {}}));
    rig.write(add_cars("vans", 0..3));
    assert!(rig.partition.engine().data_bytes() < 2000);
    rig.checkpoint();
    rig.reopen();
    assert_eq!(keys.map(|key| rig.cars(key).unwrap()), [0, 0, 3, 0]);
}

#[test]
fn keys_that_expire_together_are_gone_at_once_and_freed_by_degrees() {
    let mut rig = Rig::new();
    for key in 0..2000 {
        let set = json!({"key": key.to_string(), "offset": 1, "value": true, "ttl": "1s"});
        rig.start(json!({"bitmap_set_bit": set}));
    }
    rig.checkpoint();
    let bytes = rig.partition.engine().data_bytes();
    rig.time_ms.send_modify(|now| *now += 1000);
    rig.write(set_bit("other"));
    assert_eq!(rig.read(&command(json!({"key_count": {}}))).map(count), Ok(1));
    assert!(rig.partition.engine().data_bytes() > bytes / 2);
    while rig.partition.has_due_timers() {
        drop(rig.partition.tick());
        rig.apply();
    }
    assert!(rig.partition.engine().data_bytes() < 1000);
}

#[test]
fn writes_that_pile_up_behind_a_job_are_refused_and_others_are_not() {
    let rig = Rig::new();
    rig.write(add_cars("cars", 0..5000));
    rig.start(store_cars("cars", "near"));
    let refusal = (0..2000).find_map(|_| {
        let reply = rig.submit(add_cars("near", 0..1), "");
        rig.apply();
        reply.err()
    });
    assert_eq!(refusal.unwrap().reason, Reason::Overloaded);
    assert!(has_answer(&mut rig.start(set_bit("other"))));
}
