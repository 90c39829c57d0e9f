//! What the members say of themselves, and what follows from it.
//!
//! Every node asks every other twice a second, which also keeps their connections open. From the
//! answers, the leader raises the cluster's version and sets its settings, and each node finds out
//! whether its state differs from the majority's.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures_util::stream::{FuturesUnordered, StreamExt};
use itertools::Itertools;
use openraft::async_runtime::WatchReceiver;
use tokio::time::MissedTickBehavior;

use super::cluster::{Cluster, DiskRoom, Report};
use super::machine::Raft;
use super::tightest;
use super::types::StoredMembership;
use crate::api::RELEASE;
use crate::blocking::blocking;
use crate::format::{Digest, HelloResponse, SharedSettings, Version};

const INTERVAL: Duration = Duration::from_millis(500);
/// Every node is in the metadata group, which holds little.
const METADATA_INTERVAL: Duration = Duration::from_secs(2);
const FIRST_INTERVAL: Duration = Duration::from_millis(15);

/// The state that one audit covers. Hashing it takes under a millisecond.
const AUDIT_BYTES: u64 = 256 << 10;

/// The least time from the start of one pass over the state to the next, so that a small and idle
/// cluster writes little.
const AUDIT_PASS_INTERVAL: Duration = Duration::from_secs(5);

/// What all of some nodes can follow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Agreement {
    pub version: Version,
    pub settings: SharedSettings,
}

impl Agreement {
    /// Each setting is the median of the nodes' flags, so that no single node of three moves it.
    pub fn of<'a>(nodes: impl Iterator<Item = &'a HelloResponse> + Clone) -> Self {
        let median = |setting: fn(SharedSettings) -> u64| {
            let asked =
                nodes.clone().filter_map(|node| node.settings).map(setting).sorted().collect_vec();
            asked.get(asked.len() / 2).copied().unwrap_or_default()
        };
        let settings = SharedSettings { request_window_ms: median(|it| it.request_window_ms) };
        let version = Version::nearest(nodes.map(|node| node.version).min().unwrap_or_default());
        Self { version, settings }
    }
}

#[derive(Debug, PartialEq)]
enum Finding {
    /// At this record, a majority of the voters have one digest and this node has another.
    Diverged(u64),
    /// At this record some other node differs, and no majority is known to differ from this one.
    Disputed(u64),
}

/// `others` are the latest digests of the other voters, of which there are `voters` in all.
fn compare(own: &[Digest], others: &[&[Digest]], voters: usize) -> Option<Finding> {
    let mut disputed = None;
    for Digest { index, hash } in own {
        let theirs =
            others.iter().filter_map(|digests| digests.iter().find(|it| it.index == *index));
        let differing = theirs.map(|it| it.hash).filter(|theirs| theirs != hash).counts();
        if differing.values().any(|&count| count > voters / 2) {
            return Some(Finding::Diverged(*index));
        }
        if !differing.is_empty() {
            disputed = Some(Finding::Disputed(*index));
        }
    }
    disputed
}

#[derive(Default)]
struct Survey {
    pass_started: Option<Instant>,
    /// What has been logged, so that each is logged once.
    dispute: Option<u64>,
    version: Option<Version>,
    settings: Option<SharedSettings>,
}

/// Returns only if this node has diverged.
pub async fn run(cluster: &Cluster, raft: &Raft) -> anyhow::Result<Infallible> {
    let mut survey = Survey::default();
    let started = Instant::now();
    let mut interval = tokio::time::interval(INTERVAL);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut changes = raft.server_metrics();
    let mut members = changes.borrow_watched().membership_config.clone();
    // A member that is slow to answer holds up no other.
    let mut calls = FuturesUnordered::new();
    let mut asked = BTreeSet::new();
    loop {
        let is_tick = tokio::select! {
            _ = interval.tick() => {
                if cluster.partition().engine().slots().width() == 0 {
                    interval.reset_after(METADATA_INTERVAL);
                }
                true
            }
            // The replicas of a new partition start within moments of each other, and its keys wait.
            () = tokio::time::sleep(FIRST_INTERVAL), if started.elapsed() < 2 * INTERVAL && !cluster.quorum.is_current() => false,
            Ok(()) = changes.changed() => {
                // These metrics change with every record.
                if members.log_id() == changes.borrow_watched().membership_config.log_id() {
                    continue;
                }
                false
            }
            Some((id, logged_bytes, answer)) = calls.next() => {
                asked.remove(&id);
                note_answer(cluster, id, logged_bytes, answer);
                tightest::update(cluster);
                continue;
            }
        };
        members = changes.borrow_watched().membership_config.clone();
        let is_member = |id: u64| members.get_node(&id).is_some();
        cluster.reports.lock().retain(|&id, _| is_member(id));
        cluster.dialer.keep_links(is_member);
        tightest::update(cluster);
        for (&id, member) in members.nodes() {
            if id != cluster.id() && asked.insert(id) {
                let link = cluster.dialer.link(id, member);
                let logged_bytes = cluster.resources.logged_bytes.get();
                calls.push(async move {
                    let is_that_node =
                        |it: &HelloResponse| it.identity.is_some_and(|it| it.disk == link.disk());
                    (id, logged_bytes, link.hello().await.ok().filter(is_that_node))
                });
            }
        }
        if is_tick {
            survey.check_digests(cluster, &members).await?;
            survey.log_changes(cluster);
            if raft.is_leader() && cluster.quorum.is_current() {
                survey.lead(cluster, &members);
            }
        }
    }
}

/// `logged_bytes` is this node's count from when it asked.
fn note_answer(cluster: &Cluster, id: u64, logged_bytes: u64, answer: Option<HelloResponse>) {
    let mut reports = cluster.reports.lock();
    match answer {
        Some(hello) => {
            let clock = hello.clock_ms.map(|ms| cluster.partition().clock().reading(ms));
            let disk = hello.disk_room_bytes.map(|bytes| DiskRoom {
                full_at_bytes: logged_bytes.saturating_add(bytes),
                reported: Instant::now(),
            });
            let disk = disk.or_else(|| reports.get(&id)?.disk);
            reports.insert(id, Report { hello, clock, disk, is_fresh: true });
        }
        None => {
            if reports.get_mut(&id).is_some_and(|report| std::mem::take(&mut report.is_fresh)) {
                cluster.note_outage();
            }
        }
    }
}

/// `None` unless every member has answered.
fn agreement(cluster: &Cluster, members: &StoredMembership) -> Option<Agreement> {
    let own = cluster.hello();
    let reports = cluster.reports.lock();
    let hello_of = |id: &u64| match reports.get(id) {
        _ if *id == cluster.id() => Some(&own),
        report => report.filter(|it| it.is_fresh).map(|it| &it.hello),
    };
    let hellos: Vec<&HelloResponse> =
        members.nodes().map(|(id, _)| hello_of(id)).collect::<Option<_>>()?;
    Some(Agreement::of(hellos.into_iter()))
}

impl Survey {
    fn lead(&mut self, cluster: &Cluster, members: &StoredMembership) {
        let partition = cluster.partition();
        let is_upgrading = agreement(cluster, members)
            .is_some_and(|it| partition.upgrade(it.version, it.settings));

        let is_pass_due = self.pass_started.is_none_or(|it| it.elapsed() >= AUDIT_PASS_INTERVAL);
        let can_audit = partition.version().has_shared_settings() && members.nodes().count() > 1;
        let is_auditing = can_audit && (is_pass_due || partition.is_mid_audit());
        if is_auditing {
            if !partition.is_mid_audit() {
                self.pass_started = Some(Instant::now());
            }
            partition.audit(AUDIT_BYTES);
        }
        if is_upgrading || is_auditing {
            // Nothing waits for the record. If it is lost, the next survey asks again.
            drop(partition.tick());
        }
    }

    async fn check_digests(
        &mut self,
        cluster: &Cluster,
        members: &StoredMembership,
    ) -> anyhow::Result<()> {
        let voters = members.voter_ids().collect_vec();
        let finding = {
            let reports = cluster.reports.lock();
            // Another release may hash the same state differently.
            let comparable = voters
                .iter()
                .filter_map(|id| reports.get(id))
                .filter(|it| it.hello.release == RELEASE);
            let others = comparable.map(|it| &it.hello.digests[..]).collect_vec();
            compare(&cluster.partition().digests(), &others, voters.len())
        };
        match finding {
            None => Ok(()),
            Some(Finding::Disputed(index)) => {
                if self.dispute.replace(index) != Some(index) {
                    tracing::error!(
                        index,
                        "another replica's state differs from this one's; the one that a majority contradicts will stop"
                    );
                }
                Ok(())
            }
            Some(Finding::Diverged(index)) => {
                let id = cluster.id();
                let reason = format!(
                    "this replica's state differs from the majority's at record {index}, so it serves nothing. \
                     Run `fourfold cluster remove {id}`, start the node on an empty directory, and add it"
                );
                let directory = cluster.resources.directory.clone();
                let failure = anyhow::anyhow!(reason.clone());
                match blocking(move || directory.mark_diverged(&reason)).await {
                    Ok(()) => Err(failure),
                    Err(error) => Err(anyhow::Error::new(error).context(failure)),
                }
            }
        }
    }

    fn log_changes(&mut self, cluster: &Cluster) {
        let state = cluster.partition().cluster();
        if cluster.has_data() && self.version.replace(state.version()) != Some(state.version()) {
            tracing::info!(version = state.version().release(), "the cluster's version");
        }
        let own = cluster.partition().options().settings;
        if std::mem::replace(&mut self.settings, state.settings) != state.settings
            && let Some(in_force) = state.settings.filter(|&it| it != own)
        {
            tracing::warn!(
                ?in_force,
                ?own,
                "the request window is the median of the nodes' flags, and not this node's"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_single_node_moves_a_setting_and_the_oldest_holds_the_version() {
        let node = |(version, request_window_ms)| HelloResponse {
            version,
            settings: Some(SharedSettings { request_window_ms }),
            ..HelloResponse::default()
        };
        let agreed = |nodes: [(u32, u64); 3]| {
            let agreement = Agreement::of(nodes.map(node).iter());
            (agreement.version.number(), agreement.settings.request_window_ms)
        };
        assert_eq!(agreed([(2, 600), (2, 600), (2, 1)]), (2, 600));
        assert_eq!(agreed([(2, 600), (9, 3600), (9, 600)]), (2, 600));
        assert_eq!(agreed([(2, 1), (1, 600), (2, 1)]), (1, 1));
    }

    #[test]
    fn only_a_majority_that_agrees_can_condemn_a_replica() {
        let at = |index, hash| [Digest { index, hash }];
        let own = at(5, 1);
        assert_eq!(compare(&own, &[&at(5, 1), &at(6, 2)], 3), None);
        assert_eq!(compare(&own, &[&at(5, 2), &at(5, 2)], 3), Some(Finding::Diverged(5)));
        assert_eq!(compare(&own, &[&at(5, 2), &at(5, 2)], 5), Some(Finding::Disputed(5)));
        for other in [at(5, 1), at(5, 3), at(4, 2)] {
            assert_eq!(compare(&own, &[&at(5, 2), &other], 3), Some(Finding::Disputed(5)));
        }
    }
}
