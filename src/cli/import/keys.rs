//! Copying the keys of one server.
//!
//! A key is built under a staging name, checked against its source, and only then renamed. So a key
//! that has its own name is whole, and a second run can leave it alone.

use anyhow::Context;
use futures_util::stream::{self, StreamExt};
use itertools::Itertools;

use super::cluster::Slots;
use super::outcome::{Outcome, Setback};
use super::report::Report;
use super::source::Source;
use super::staging::Staging;
use super::values::Kind;
use crate::api::{ExistsRequest, escape};
use crate::engine::{NAME_BYTES_MAX, slot};
use crate::grpc::Remote;

/// Keys in progress. Their writes share syncs.
const CONCURRENT_KEYS: usize = 64;

pub struct Import {
    /// The address that was given.
    pub origin: String,
    pub pattern: Vec<u8>,
    pub remote: Remote,
    pub replaces: bool,
    pub report: Report,
}

impl Import {
    /// With `slots`, it copies only their keys, and returns those of which a key had moved away.
    pub async fn copy_from(&self, source: &Source, slots: Option<&Slots>) -> anyhow::Result<Slots> {
        let mut redirected = Slots::new();
        if slots.is_some_and(Slots::is_empty) {
            return Ok(redirected);
        }
        let mut cursor = 0;
        loop {
            let mut keys;
            (cursor, keys) = source.scan(cursor, &self.pattern).await?;
            keys.retain(|key| slots.is_none_or(|slots| slots.contains(&slot(key))));
            // A scan can repeat a key, and two copies of it must not share a staging name.
            let copies = keys.iter().unique().map(async |key| (key, self.copy(source, key).await));
            let mut copies = stream::iter(copies).buffer_unordered(CONCURRENT_KEYS);
            while let Some((key, outcome)) = copies.next().await {
                match outcome {
                    Err(Setback::Moved) if slots.is_some() => _ = redirected.insert(slot(key)),
                    outcome => self
                        .report
                        .count(key, outcome)
                        .with_context(|| format!("while reading {}", source.address()))?,
                }
            }
            if cursor == 0 {
                return Ok(redirected);
            }
        }
    }

    async fn copy(&self, source: &Source, key: &[u8]) -> Result<Outcome, Setback> {
        let name = escape(key);
        if name.len() > NAME_BYTES_MAX {
            let form = if name.len() > key.len() { " once escaped" } else { "" };
            let reason = format!("its name has more than {NAME_BYTES_MAX} bytes{form}");
            return Err(Setback::Skipped(reason));
        }
        let Some(kind) = Kind::of(source, key).await? else { return Ok(Outcome::Gone) };
        let exists = ExistsRequest { keys: vec![name.to_string()] };
        if self.replaces || self.remote.call(exists).await?.count() == 0 {
            let mut staging = Staging::new(&self.remote, &self.origin, &name, &self.report);
            let published = self.fill(source, kind, key, &mut staging).await;
            if matches!(published, Ok(true)) {
                return Ok(Outcome::Copied);
            }
            staging.discard().await?;
            if Kind::of(source, key).await?.is_none() {
                return Ok(Outcome::Gone);
            }
            published?;
        }
        match kind.compare(source, key, &self.remote, &name).await? {
            None => Ok(Outcome::Kept),
            Some(difference) => Err(Setback::Failed(format!(
                "Fourfold has another key of that name ({difference}); --replace overwrites it"
            ))),
        }
    }

    /// Returns false if a key of that name has appeared in Fourfold meanwhile.
    async fn fill(
        &self,
        source: &Source,
        kind: Kind,
        key: &[u8],
        staging: &mut Staging<'_>,
    ) -> Result<bool, Setback> {
        kind.copy(source, key, staging).await?;
        staging.flush().await?;
        if let Some(difference) = kind.compare(source, key, &self.remote, &staging.key()).await? {
            return Err(Setback::Failed(format!("it changed while it was copied ({difference})")));
        }
        // This comes last, since it also tells a key that has gone from an empty string.
        let expiry = source.expiry(key).await?;
        staging.publish(&escape(key), expiry, self.replaces).await
    }
}
