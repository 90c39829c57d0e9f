//! The one place where a caller's rights are checked.

use std::sync::Arc;

use futures_util::stream::{self, Stream, StreamExt};

use super::caller::Caller;
use crate::access::{Right, Rights};
use crate::api::command::Request;
use crate::api::reply::Response;
use crate::api::{Command, Condition, Error, Result};
use crate::engine::{Access, Answer, Handler, IndirectKeys, Keys};

impl Caller {
    /// `None` if anyone may do anything.
    pub fn rights(&self) -> Result<Option<Arc<Rights>>> {
        self.node.settings.gate.rights(self.credential)
    }

    /// For what acts on the server as a whole.
    pub fn permit_admin(&self) -> Result<()> {
        self.rights()?.map_or(Ok(()), |rights| rights.require_everywhere(Right::Admin))
    }

    /// Checks the keys that the commands name.
    pub(super) fn permit(&self, commands: &[Command]) -> Result<()> {
        let Some(rights) = self.rights()? else { return Ok(()) };
        for command in commands {
            let keys = command.keys();
            match keys.access_to_everything() {
                Some(Access::Write) => rights.require_everywhere(Right::Admin)?,
                // `hide_unreadable_keys` filters the answer to a scan.
                Some(Access::Read) if matches!(command.request, Some(Request::KeyScan(_))) => {}
                Some(Access::Read) => rights.require_everywhere(Right::Read)?,
                None => {}
            }
            for written in keys.declared().iter().filter(|it| it.access == Access::Write) {
                rights.require(Right::Write, written.key)?;
            }
            keys.iter().try_for_each(|key| rights.require(Right::Read, key))?;
        }
        Ok(())
    }

    pub(super) fn permit_conditions(&self, conditions: &[Condition]) -> Result<()> {
        let Some(rights) = self.rights()? else { return Ok(()) };
        let mut keys = conditions.iter().filter_map(Condition::key);
        keys.try_for_each(|key| rights.require(Right::Read, key))
    }

    /// Checks the streams that a write can append to without naming them.
    pub(super) async fn permit_indirect_keys(&self, keys: &Keys<'_>) -> Result<()> {
        let Some(rights) = self.rights()?.filter(|it| !it.allow_everywhere(Right::Write)) else {
            return Ok(());
        };
        let Some(lookup) = IndirectKeys::of(keys) else { return Ok(()) };
        let keys = Box::pin(self.read(lookup)).await?;
        keys.iter().try_for_each(|key| rights.require(Right::Write, key))
    }

    /// Takes the keys that the caller may not read out of the answers to scans.
    pub(super) fn hide_unreadable_keys(&self, mut answer: Answer) -> Answer {
        let hide = |response: &mut Response| {
            if let Response::KeyScan(scan) = response {
                match self.rights() {
                    Ok(None) => {}
                    Ok(Some(rights)) => scan.keys.retain(|key| rights.allow(Right::Read, key)),
                    Err(_) => scan.keys.clear(),
                }
            }
        };
        match &mut answer {
            Answer::One(response) => hide(response),
            Answer::Many(batch) => {
                batch.results.iter_mut().flat_map(|it| &mut it.response).for_each(hide)
            }
            Answer::Part(_) => {}
        }
        answer
    }

    /// Resolves once a change of tokens has made `check` fail.
    pub async fn revocation(self, check: impl Fn(&Self) -> Result<()>) -> Error {
        self.node.settings.gate.first_failure(|| check(&self)).await
    }

    /// Ends the frames with an error as soon as `check` fails.
    pub(super) fn guard<T, S, C>(
        &self,
        check: C,
        frames: S,
    ) -> impl Stream<Item = Result<T>> + use<T, S, C>
    where
        S: Stream<Item = Result<T>>,
        C: Fn(&Self) -> Result<()>,
    {
        let state = (Box::pin(frames), Box::pin(self.clone().revocation(check)));
        stream::unfold(Some(state), async |state| {
            let (mut frames, mut revocation) = state?;
            tokio::select! {
                biased;
                error = &mut revocation => Some((Err(error), None)),
                frame = frames.next() => Some((frame?, Some((frames, revocation)))),
            }
        })
    }
}
