//! How far each file has been loaded, kept on the server.
//!
//! # Layout
//!
//! A destination has one key of marks. It is a geo set, since a transaction can test a member's
//! attribute. Each file is a member, named by the hash of its first row, so a file keeps its mark
//! when a later row is mended or added. The attribute is the `Mark`.
//!
//! # Invariants
//!
//! - A mark changes in the transaction that writes the rows that it counts, and only from the value
//!   that the loader last saw. So no retry, late duplicate or second loader writes a row twice.
//! - The marks are dropped when their destination is found empty, since its rows have gone too.

use std::fmt;

use anyhow::{Context, ensure};
use xxhash_rust::xxh3::xxh3_128;

use super::family::Marked;
use super::keys::Template;
use crate::api::condition::Test;
use crate::api::reply::Response;
use crate::api::*;
use crate::cli::files::retry::Retry;
use crate::grpc::Remote;

const ATTRIBUTE: &str = "mark";

#[derive(Clone, Copy, Eq, PartialEq)]
pub struct Mark {
    pub rows: u64,
    /// Of all those rows.
    pub hash: u64,
    /// Tells a loader's own mark from an equal one that another run left.
    pub run: u64,
}

impl fmt::Display for Mark {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} {:016x} {:016x}", self.rows, self.hash, self.run)
    }
}

impl Mark {
    fn parse(text: &str) -> Option<Self> {
        let mut words = text.split(' ');
        let mut number = |radix| u64::from_str_radix(words.next()?, radix).ok();
        Some(Self { rows: number(10)?, hash: number(16)?, run: number(16)? })
    }
}

/// One file's mark.
#[derive(Clone)]
pub struct Marks {
    remote: Remote,
    retry: Retry,
    key: String,
    member: String,
}

pub fn key(prefix: &str, family: Marked, destination: &Template) -> String {
    let family = match family {
        Marked::Members => "members",
        Marked::Fences => "fences",
        Marked::Stream => "stream",
    };
    format!("{prefix}{family}:{:032x}", xxh3_128(destination.text.as_bytes()))
}

fn unchanged(key: &str, revision: u64) -> Test {
    Test::Unchanged(UnchangedCondition { key: key.into(), revision: Some(revision) })
}

impl Marks {
    pub fn new(remote: Remote, retry: Retry, key: String, first_row_hash: u128) -> Self {
        Self { remote, retry, key, member: format!("{first_row_hash:032x}") }
    }

    pub async fn drop_if_empty(&self, family: Marked, destination: &str) -> Result<()> {
        self.retry.run(|| self.try_drop_if_empty(family, destination)).await
    }

    async fn try_drop_if_empty(&self, family: Marked, destination: &str) -> Result<()> {
        let key = destination.into();
        let look = match family {
            Marked::Members => GeoServiceCountRequest { key }.into(),
            Marked::Fences => ListFencesRequest { key, ..Default::default() }.into(),
            Marked::Stream => InfoRequest { key, ..Default::default() }.into(),
        };
        let (revision, found) = self.read_with_revision(destination, look).await?;
        let is_empty = match found {
            Ok(Response::GeoCount(it)) => it.count() == 0,
            Ok(Response::GeoListFences(it)) => it.fences.is_empty(),
            // Not its length: a stream whose entries were consumed and trimmed has had them.
            Ok(Response::StreamInfo(it)) => it.entries_added() == 0,
            Err(error) if error.reason != Reason::NoSuchKey => return Err(error),
            _ => true,
        };
        if is_empty {
            let delete =
                KeyServiceDeleteRequest { keys: vec![self.key.clone()], ..Default::default() };
            self.transact(unchanged(destination, revision), vec![delete.into()]).await?;
        }
        Ok(())
    }

    pub async fn read(&self) -> anyhow::Result<Option<Mark>> {
        let (_, text) = self.retry.run(|| self.try_read()).await?;
        let mark = |text: String| Mark::parse(&text).context("a progress mark is malformed");
        text.map(mark).transpose()
    }

    /// The revision of the key of marks, and the mark.
    async fn try_read(&self) -> Result<(u64, Option<String>)> {
        let get = GetRequest {
            key: self.key.clone(),
            names: vec![self.member.clone()],
            with_attributes: true,
        };
        let (revision, found) = self.read_with_revision(&self.key, get.into()).await?;
        let location = GetRequest::response(found?).and_then(|mut it| it.locations.pop());
        Ok((revision, location.and_then(|mut it| it.attributes.remove(ATTRIBUTE))))
    }

    /// Runs the commands exactly once, and moves the mark with them.
    pub async fn advance(
        &self,
        from: Option<Mark>,
        to: Mark,
        commands: &[Command],
    ) -> anyhow::Result<()> {
        let from = from.map(|it| it.to_string());
        let to = to.to_string();
        let is_made = self.retry.run(|| self.try_advance(from.as_deref(), &to, commands)).await?;
        ensure!(is_made, "another run is loading the same file, or has dropped its progress");
        Ok(())
    }

    /// Returns false if the mark is neither `from` nor `to`.
    async fn try_advance(
        &self,
        from: Option<&str>,
        to: &str,
        commands: &[Command],
    ) -> Result<bool> {
        let member = NewMember {
            name: self.member.clone(),
            position: Some(Position { longitude: Some(0.0), latitude: Some(0.0) }),
            attributes: [(ATTRIBUTE.into(), to.into())].into(),
            ..Default::default()
        };
        let write = GeoServiceAddRequest {
            key: self.key.clone(),
            members: vec![member],
            ..Default::default()
        };
        loop {
            let (revision, found) = self.try_read().await?;
            if found.as_deref() != from {
                // An earlier try may have been made, and its reply lost.
                return Ok(found.as_deref() == Some(to));
            }
            let test = found.map_or(unchanged(&self.key, revision), |mark| {
                Test::Member(MemberCondition {
                    key: self.key.clone(),
                    name: self.member.clone(),
                    attributes: [(ATTRIBUTE.into(), mark)].into(),
                    ..Default::default()
                })
            });
            let commands = commands.iter().cloned().chain([write.clone().into()]).collect();
            if self.transact(test, commands).await? {
                return Ok(true);
            }
        }
    }

    async fn read_with_revision(
        &self,
        key: &str,
        read: Command,
    ) -> Result<(u64, Result<Response>)> {
        let revisions = RevisionsRequest { keys: vec![key.into()] };
        let outcomes =
            self.remote.execute_batch(vec![revisions.into(), read]).await?.into_outcomes();
        let malformed = || Reason::OutcomeUnknown.error("the reply lacks a result");
        let [revisions, found] = outcomes.try_into().map_err(|_| malformed())?;
        let revision = RevisionsRequest::response(revisions?).and_then(|mut it| it.revisions.pop());
        Ok((revision.ok_or_else(malformed)?, found))
    }

    /// Returns whether the condition held.
    async fn transact(&self, test: Test, commands: Vec<Command>) -> Result<bool> {
        let conditions = vec![Condition { test: Some(test) }];
        let request = TransactRequest { commands, conditions, ..Default::default() };
        match self.remote.unary::<_, TransactResponse>("BatchService/Transact", request).await {
            Err(error) if error.reason == Reason::ConditionFailed => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }
}
