//! The versions of the format.
//!
//! One number covers records, rows and directories. A node reads every version up to its own. A
//! cluster writes the lowest of its members', and its state holds that, so it never falls.
//!
//! What a released version can hold is given by that release's own descriptors, under `released`.
//! So a field that is added to the protos belongs to the next version with no further step.

use std::fmt;
use std::sync::LazyLock;

use prost::Message;

use super::proposal::Action;
use super::{Delivery, HelloResponse, Proposal};
use crate::api::command::Request;
use crate::api::schema::{self, Schema, Unknown, Violation};
use crate::api::{Command, Error, Polygon, RELEASE, Reason, Result, Ring};
use crate::structures::geo::{self, LATITUDE_LIMIT};
use crate::structures::stream::{Allowance, Rules};

struct Definition {
    /// The release that brought the version.
    release: &'static str,
    schema: LazyLock<Schema>,
    /// What its descriptors call a `Record`.
    record: &'static str,
}

static DEFINITIONS: [Definition; 2] = [
    Definition {
        release: "0.1.0",
        schema: LazyLock::new(|| Schema::new(include_bytes!("released/1.binpb"))),
        record: "Envelope",
    },
    Definition {
        release: "0.2.0",
        schema: LazyLock::new(|| {
            Schema::new(include_bytes!(concat!(env!("OUT_DIR"), "/format.binpb")))
        }),
        record: "Record",
    },
];

/// A version that this build reads.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Version(u32);

impl Version {
    pub const FIRST: Self = Self(1);
    pub const CURRENT: Self = Self(DEFINITIONS.len() as u32);

    pub fn new(number: u32) -> Option<Self> {
        (Self::FIRST.0..=Self::CURRENT.0).contains(&number).then_some(Self(number))
    }

    /// Clamps a number to the versions that this build reads. The first release stores 0, and a
    /// later release may report a higher one.
    pub fn nearest(number: u32) -> Self {
        Self(number.clamp(Self::FIRST.0, Self::CURRENT.0))
    }

    pub fn number(self) -> u32 {
        self.0
    }

    pub fn release(self) -> &'static str {
        self.definition().release
    }

    /// Whether records can carry settings and audits.
    pub fn has_shared_settings(self) -> bool {
        self > Self::FIRST
    }

    /// Whether records can take the log's time back.
    pub fn has_rewinds(self) -> bool {
        self > Self::FIRST
    }

    /// Whether a record names the keys whose timers it runs. Otherwise it runs all that are due.
    pub fn names_timers(self) -> bool {
        self > Self::FIRST
    }

    /// Whether a change to a key gives it a new revision.
    pub fn has_revisions(self) -> bool {
        self > Self::FIRST
    }

    /// Without revisions, nothing can tell whether a key has changed.
    pub fn check_revisions(self) -> Result<()> {
        if self.has_revisions() { Ok(()) } else { Err(self.lacks("revisions, which WATCH needs")) }
    }

    pub fn check_partitions(self) -> Result<()> {
        if self > Self::FIRST { Ok(()) } else { Err(self.lacks("partitions")) }
    }

    /// Whether replacing a fence reports the members that it leaves outside or takes in.
    pub fn reports_replaced_fences(self) -> bool {
        self > Self::FIRST
    }

    /// How long the `observed_time` of a member that has gone is remembered.
    pub fn tombstone_ms(self) -> Option<u64> {
        (self > Self::FIRST).then_some(15 * 60_000)
    }

    /// How many keys the scans of one request may look at, since they lock every shard.
    pub fn scan_looks(self) -> u64 {
        if self == Self::FIRST { u64::MAX } else { 8192 }
    }

    /// The most work of the expiries that must come before a write. It is part of what a record means.
    pub fn late_expiry_allowance(self) -> Allowance {
        let bytes = if self == Self::FIRST { u64::MAX } else { 16 << 20 };
        Allowance { bytes, ..Allowance::UNLIMITED }
    }

    pub fn stream_rules(self) -> Rules {
        if self == Self::FIRST { Rules::First } else { Rules::Current }
    }

    /// Takes out what only refines a delivery, if this version lacks it.
    pub fn fit_delivery(self, delivery: &mut Delivery) {
        if self == Self::FIRST {
            delivery.min_in_flight = 0;
            delivery.resumes = false;
            delivery.node = 0;
            delivery.holds_elsewhere = false;
        }
    }

    /// Takes out what only refines a proposal, if this version lacks it.
    pub fn drop_refinements(self, proposal: &mut Proposal) {
        if self == Self::FIRST {
            proposal.reservation = None;
            proposal.slack_bytes = None;
            proposal.token = None;
        }
        if let Some(Action::Delivery(delivery)) = &mut proposal.action {
            self.fit_delivery(delivery);
        }
    }

    /// Puts a write in this version's terms. Refuses one that a node of this version would misread.
    pub fn fit(self, proposal: &mut Proposal) -> Result<()> {
        if self == Self::CURRENT {
            return Ok(());
        }
        self.drop_refinements(proposal);
        let refused =
            proposal.action.iter_mut().flat_map(Action::commands_mut).find_map(fit_to_first);
        let unknown =
            || Some(self.find_unknown("Proposal", &proposal.encode_to_vec(), true)?.to_string());
        refused.map(String::from).or_else(unknown).map_or(Ok(()), |it| Err(self.lacks(it)))
    }

    /// The last check of an encoded record. One that its version cannot hold would stop every node
    /// that applies it, at every start.
    pub fn check_record(self, record: &[u8]) -> Result<()> {
        if self == Self::CURRENT {
            return Ok(());
        }
        self.find_unknown_in_record(record).map_or(Ok(()), |it| Err(self.lacks(it)))
    }

    fn lacks(self, feature: impl fmt::Display) -> Error {
        Reason::UpgradePending.error(format!(
            "the cluster is at version {}, which lacks {feature}; \
             that can be used once every node runs {RELEASE}",
            self.release()
        ))
    }

    /// The first field of an encoded record that this version lacks.
    pub(super) fn find_unknown_in_record(self, record: &[u8]) -> Option<Unknown> {
        self.find_unknown(self.definition().record, record, false)
    }

    fn find_unknown(self, message: &str, bytes: &[u8], checks_enums: bool) -> Option<Unknown> {
        let rules = schema::Rules { items_max: usize::MAX, checks_enums };
        match self.definition().schema.scan(message, bytes, rules) {
            Err(Violation::Unknown(unknown)) => Some(unknown),
            Ok(()) | Err(Violation::TooManyItems | Violation::TooDeep(_)) => None,
        }
    }

    fn definition(self) -> &'static Definition {
        &DEFINITIONS[self.0 as usize - 1]
    }
}

impl Action {
    pub fn commands_mut(&mut self) -> &mut [Command] {
        match self {
            Self::Command(command) => std::slice::from_mut(&mut **command),
            Self::Batch(batch) => &mut batch.commands,
            Self::Transaction(transaction) => &mut transaction.commands,
            Self::Delivery(_) | Self::Round(_) | Self::Relay(_) | Self::Relayed(_) => &mut [],
        }
    }
}

/// Adapts a command to the first version. Returns the name of any feature that it needs, which
/// that version has the fields for but treats differently.
fn fit_to_first(command: &mut Command) -> Option<&'static str> {
    if let Some(feature) = command.polygons_mut().into_iter().find_map(|it| beyond_first(it)) {
        return Some(feature);
    }
    let policy = match command.request.as_mut()? {
        Request::StreamAdd(add) => {
            // The first version always limits a producer's IDs, and has no field for it.
            add.deduplication.as_mut()?.limit_ids = false;
            return None;
        }
        Request::StreamCreateGroup(request) => request.policy.as_ref(),
        Request::StreamSetGroupPolicy(request) => request.policy.as_ref(),
        _ => None,
    };
    (policy?.backoff?.initial? == Default::default()).then_some("a back-off of zero")
}

/// What a polygon has that the first version refuses at apply, or reads by another rule than even-odd.
fn beyond_first(polygon: &Polygon) -> Option<&'static str> {
    let positions = || polygon.rings().flat_map(|ring| &ring.positions);
    if positions().count() > 16_384 || polygon.holes.len() > 64 {
        return Some("polygons of over 16,384 positions or 64 holes");
    }
    if positions().any(|it| it.latitude().abs() > LATITUDE_LIMIT) {
        return Some("polygons that reach past latitude 85.05112878");
    }
    let rings = Vec::from_iter(polygon.rings().map(Ring::corners));
    let (outer, holes) = rings.split_first()?;
    let is_simple = geo::Polygon::new(outer, holes).is_ok_and(|it| it.is_simple());
    (!is_simple).then_some("polygons that span the world, or whose rings touch, cross or stray")
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl HelloResponse {
    /// Fills in what a node of the first release does not say of itself.
    pub fn completed(self) -> Self {
        match self.version {
            0 => {
                Self { version: Version::FIRST.0, release: Version::FIRST.release().into(), ..self }
            }
            _ => self,
        }
    }
}
