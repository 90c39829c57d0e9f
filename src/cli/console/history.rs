//! The samples behind the charts.
//!
//! **Layout.** One series for the node and one for each group, oldest first. The groups are those that
//! need attention most, and those whose pages are open.
//!
//! **Costs.** Four calls in each `INTERVAL`. A series goes back `SPAN_MS`, at about 60 KB for a group,
//! and the group that was sampled longest ago gives way at `GROUPS_MAX`.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{MissedTickBehavior, interval, timeout};

use crate::api::*;
use crate::cli::latency::percentile;
use crate::cli::partitions::list_partitions;
use crate::grpc::Remote;

pub const INTERVAL: Duration = Duration::from_secs(2);
const SPAN_MS: i64 = 3_600_000;
const ANSWER_TIME: Duration = Duration::from_secs(10);
const GROUPS_SAMPLED: u32 = 200;
const GROUPS_MAX: usize = 400;

pub struct History(Mutex<State>);

struct State {
    latest: Arc<Reading>,
    /// Why there is no later reading.
    failure: Option<Error>,
    node: Series<NodeSample>,
    groups: BTreeMap<(String, String), Series<GroupSample>>,
}

/// What the server said at one time.
pub struct Reading {
    pub time_ms: i64,
    pub status: StatusResponse,
    pub cluster: GetClusterResponse,
    pub partitions: ListPartitionsResponse,
    /// The node's charts go on if only this fails.
    pub overview: Result<OverviewResponse>,
}

#[derive(Clone, Copy)]
pub struct NodeSample {
    pub calls_per_second: f64,
    pub failures_per_second: f64,
    /// `None` if there was no call.
    pub median_seconds: Option<f64>,
    pub p99_seconds: Option<f64>,
    pub data_bytes: u64,
    pub resident_bytes: Option<u64>,
    pub free_disk_bytes: u64,
}

#[derive(Clone, Copy)]
pub struct GroupSample {
    pub lag: u64,
    pub pending: u64,
}

/// Samples with their times.
pub type Series<T> = VecDeque<(i64, T)>;

pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

impl History {
    /// Takes the first reading, and the rest in a task.
    pub async fn start(remote: Remote) -> Result<Arc<Self>> {
        let first = Arc::new(read(&remote).await?);
        let state =
            State { latest: first, failure: None, node: Series::new(), groups: BTreeMap::new() };
        let history = Arc::new(Self(Mutex::new(state)));
        tokio::spawn(history.clone().keep_sampling(remote));
        Ok(history)
    }

    async fn keep_sampling(self: Arc<Self>, remote: Remote) {
        let mut ticks = interval(INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        ticks.reset();
        loop {
            ticks.tick().await;
            let reading = read(&remote).await;
            self.0.lock().note(reading);
        }
    }

    pub fn latest(&self) -> (Arc<Reading>, Option<Error>) {
        let state = self.0.lock();
        (state.latest.clone(), state.failure.clone())
    }

    pub fn node(&self) -> Series<NodeSample> {
        self.0.lock().node.clone()
    }

    /// The group's series, up to what the caller has just read.
    pub fn group(&self, key: &str, group: &GroupInfo, time_ms: i64) -> Series<GroupSample> {
        self.0.lock().note_group(key, group, time_ms).clone()
    }
}

impl State {
    fn note(&mut self, reading: Result<Reading>) {
        self.failure = reading.as_ref().err().cloned();
        let Ok(reading) = reading else { return };
        if let Some(sample) = NodeSample::between(&self.latest, &reading) {
            push(&mut self.node, reading.time_ms, sample);
        }
        for listed in reading.overview.iter().flat_map(|it| &it.groups) {
            listed
                .group
                .iter()
                .for_each(|it| _ = self.note_group(&listed.key, it, reading.time_ms));
        }
        self.latest = Arc::new(reading);
    }

    fn note_group(&mut self, key: &str, group: &GroupInfo, time_ms: i64) -> &Series<GroupSample> {
        let name = (key.to_string(), group.name.clone());
        if self.groups.len() == GROUPS_MAX && !self.groups.contains_key(&name) {
            let stalest = self.groups.iter().min_by_key(|(_, series)| series.back().map(|it| it.0));
            let stalest = stalest.map(|(name, _)| name.clone()).unwrap_or_default();
            self.groups.remove(&stalest);
        }
        let series = self.groups.entry(name).or_default();
        push(series, time_ms, GroupSample { lag: group.undelivered(), pending: group.in_work() });
        series
    }
}

/// Keeps the last sample of each interval. A clock that was set back takes the later ones away.
fn push<T>(series: &mut Series<T>, time_ms: i64, sample: T) {
    let slot = |time_ms: i64| time_ms / INTERVAL.as_millis() as i64;
    while series.pop_back_if(|last| slot(last.0) >= slot(time_ms)).is_some() {}
    while series.pop_front_if(|first| first.0 < time_ms - SPAN_MS).is_some() {}
    series.push_back((time_ms, sample));
}

async fn read(remote: &Remote) -> Result<Reading> {
    let silent = || Reason::Overloaded.error("the server gave no answer within 10 s");
    let node = async {
        let cluster = remote.find_majority().await?;
        let status = remote.unary("AdminService/Status", StatusRequest {}).await?;
        let time_ms = now_ms();
        Result::<_>::Ok((time_ms, status, cluster, list_partitions(remote).await?))
    };
    let (time_ms, status, cluster, partitions) =
        timeout(ANSWER_TIME, node).await.map_err(|_| silent())??;
    let request = OverviewRequest { groups: GROUPS_SAMPLED, ..Default::default() };
    let overview = timeout(ANSWER_TIME, remote.unary("AdminService/Overview", request)).await;
    Ok(Reading {
        time_ms,
        status,
        cluster,
        partitions,
        overview: overview.unwrap_or_else(|_| Err(silent())),
    })
}

impl NodeSample {
    /// `None` if the counters are not one process's: it has restarted, or another node has answered.
    fn between(before: &Reading, after: &Reading) -> Option<Self> {
        if before.cluster.node_id != after.cluster.node_id || before.time_ms >= after.time_ms {
            return None;
        }
        let seconds = (after.time_ms - before.time_ms) as f64 / 1000.0;
        let (before, after) = (&before.status, &after.status);
        let rate = |count: fn(&StatusResponse) -> u64| {
            Some(count(after).checked_sub(count(before))? as f64 / seconds)
        };
        Some(Self {
            calls_per_second: rate(StatusResponse::calls)?,
            failures_per_second: rate(StatusResponse::failed_calls)?,
            median_seconds: percentile(before, after, 50).map(|it| it.as_secs_f64()),
            p99_seconds: percentile(before, after, 99).map(|it| it.as_secs_f64()),
            data_bytes: after.data_bytes(),
            resident_bytes: after.resident_bytes,
            free_disk_bytes: after.free_disk_bytes(),
        })
    }
}
