//! Reading and making log records.
//!
//! A record means the same to every release that can read it. So a decision that a release, a flag
//! or a library could make differently is made once, by the node that builds the record, and is
//! written into it.

use std::io;

use prost::Message;

use super::{ClusterState, Membership, Origin, Record, SharedSettings, Version};

/// The most work that the timers which a record names do together, and those after each write. It is
/// part of what a record means.
pub const TIMER_ENTRIES: u64 = 8192;
pub const TIMER_BYTES: u64 = 4 << 20;

/// For a record of version 2 that comes before any settings.
const REQUEST_WINDOW_MS: u64 = 600_000;

/// What a record does to the request window.
#[derive(Clone, Copy, Debug)]
pub enum WindowRule {
    /// In version 1, the oldest replies go until the rest are within this age and size, compressed.
    Cut { age_ms: u64, bytes: u64 },
    /// The record's own replies are kept for this long.
    Keep { ms: u64 },
}

impl Record {
    /// A record of Raft's own, which every version reads.
    pub fn of_raft() -> Self {
        Self { version: Version::FIRST.number(), ..Self::default() }
    }

    /// Decodes a record, unless any part of it would be dropped or misread.
    pub fn read(bytes: &[u8]) -> io::Result<Self> {
        let record = Self::decode(bytes)?;
        let Some(version) = Version::new(record.version) else {
            return Err(io::Error::other(format!(
                "a log record has version {}, and this server reads up to {}: a newer server wrote it",
                record.version,
                Version::CURRENT
            )));
        };
        match version.find_unknown_in_record(bytes) {
            None => Ok(record),
            Some(unknown) => Err(io::Error::other(format!(
                "a log record of version {version} has {unknown}, which that version lacks"
            ))),
        }
    }

    /// An empty record. The rest is what this node's flags ask for, which only version 1 takes.
    pub fn start(version: Version, own: SharedSettings, request_window_bytes: u64) -> Self {
        let record = Self { version: version.number(), ..Self::default() };
        if version.has_shared_settings() {
            return record;
        }
        Self { request_window_ms: own.request_window_ms, request_window_bytes, ..record }
    }

    /// The record as it counts in a log that has had so many rewinds. One that was stamped before the
    /// last of them has lost its time, which would undo that.
    pub fn after_rewinds(self, rewinds: u64) -> Self {
        if self.rewinds >= rewinds { self } else { Self { time_ms: 0, ..self } }
    }

    /// `version` and `settings` are those of the state, with this record's.
    pub fn window_rule(&self, version: Version, settings: Option<SharedSettings>) -> WindowRule {
        if version.has_shared_settings() {
            WindowRule::Keep { ms: settings.map_or(REQUEST_WINDOW_MS, |it| it.request_window_ms) }
        } else {
            WindowRule::Cut { age_ms: self.request_window_ms, bytes: self.request_window_bytes }
        }
    }
}

impl Membership {
    pub fn has_member(&self, node_id: u64, disk: u64) -> bool {
        self.nodes.get(&node_id).is_some_and(|member| member.disk == disk)
    }

    pub fn has_voter(&self, node_id: u64, disk: u64) -> bool {
        self.has_member(node_id, disk) && self.votes(node_id)
    }

    pub fn votes(&self, node_id: u64) -> bool {
        self.voters.iter().any(|voters| voters.node_ids.contains(&node_id))
    }

    /// Of the record that set it.
    pub fn index(&self) -> u64 {
        self.since.map_or(0, |since| since.index)
    }
}

impl ClusterState {
    pub fn version(&self) -> Version {
        Version::nearest(self.version)
    }

    pub fn has_peers(&self) -> bool {
        self.membership.as_ref().is_some_and(|membership| membership.nodes.len() > 1)
    }

    /// Whether this record, or a later one from its node, has been applied.
    ///
    /// A node sends its record again whenever it is in doubt, so the log may hold one twice. Each
    /// node has one record on its way at a time and numbers them upwards, so one number tells.
    pub fn has_applied(&self, origin: &Origin) -> bool {
        let order = |origin: &Origin| (origin.incarnation, origin.sequence);
        self.last_origins.get(&origin.disk).is_some_and(|last| order(last) >= order(origin))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{NackRequest, Reason, SetBitRequest};
    use crate::format::Proposal;
    use crate::format::proposal::Action;

    fn proposal(command: impl Into<crate::api::Command>) -> Proposal {
        Proposal { action: Some(Action::Command(Box::new(command.into()))), ..Proposal::default() }
    }

    #[test]
    fn a_record_that_is_not_fully_understood_is_refused() {
        let refusal = |bytes: &[u8]| Record::read(bytes).unwrap_err().to_string();
        let record = |version| Record { version, ..Record::default() };
        for version in [0, Version::CURRENT.number() + 1] {
            assert!(
                refusal(&record(version).encode_to_vec()).contains(&format!("version {version},"))
            );
        }
        // A proposal, whose command has an empty field number 999.
        let unknown_command = [0x1a, 5, 0x0a, 3, 0xba, 0x3e, 0];
        for version in [1, 2] {
            let bytes = [&record(version).encode_to_vec()[..], &unknown_command].concat();
            assert!(refusal(&bytes).contains("field number 999 of Command, at proposals.command"));
        }
        let settings = Some(SharedSettings::default());
        assert!(Record::read(&Record { settings, ..record(2) }.encode_to_vec()).is_ok());
        assert!(refusal(&Record { settings, ..record(1) }.encode_to_vec()).contains("number 9"));
    }

    #[test]
    fn a_record_that_its_version_cannot_hold_is_not_sent() {
        let mut refined = Proposal { slack_bytes: Some(1), ..proposal(SetBitRequest::default()) };
        let check = |proposal: &Proposal| {
            let record = Record { proposals: vec![proposal.clone()], ..Record::of_raft() };
            Version::FIRST.check_record(&record.encode_to_vec()).map_err(|error| error.reason)
        };
        assert_eq!(check(&refined), Err(Reason::UpgradePending));
        Version::FIRST.drop_refinements(&mut refined);
        assert_eq!(check(&refined), Ok(()));
    }

    #[test]
    fn a_time_from_before_a_rewind_does_not_undo_it() {
        let record = Record { time_ms: 9, rewinds: 1, ..Record::default() };
        assert_eq!(
            [0, 1, 2].map(|rewinds| record.clone().after_rewinds(rewinds).time_ms),
            [9, 9, 0]
        );
    }

    /// If this fails after an update of `lz4_flex`, replicas could cut the request window differently.
    #[test]
    fn replies_compress_to_the_sizes_that_the_first_version_counts() {
        let reply = |ids: u64| {
            (0..ids)
                .map(|id| format!("{}-{}", 1_800_000_000_000 + id * id / 90, id % 7))
                .collect::<String>()
        };
        let sizes = [0, 1, 10, 300, 30_000]
            .map(|ids| lz4_flex::compress_prepend_size(reply(ids).as_bytes()).len());
        assert_eq!(sizes, [5, 17, 50, 1386, 203_801]);
    }

    #[test]
    fn a_write_that_the_cluster_cannot_read_yet_is_refused() {
        assert_eq!(Version::FIRST.fit(&mut proposal(SetBitRequest::default())), Ok(()));
        let mut newer = proposal(NackRequest { mode: 40, ..NackRequest::default() });
        let error = Version::FIRST.fit(&mut newer).unwrap_err();
        assert_eq!(error.reason, Reason::UpgradePending);
        assert!(
            error.message.contains("0.1.0, which lacks the value 40, at command.stream_nack.mode")
        );
    }
}
