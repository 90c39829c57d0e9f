//! The one place where a caller's rights are checked.

use std::sync::Arc;

use futures_util::stream::{self, Stream, StreamExt};

use super::Caller;
use crate::access::{Right, Rights};
use crate::api::command::Request;
use crate::api::reply::Response;
use crate::api::{Command, Error, Result};
use crate::engine::{Answer, Effect, Handler, Reach};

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
        commands.iter().try_for_each(|command| {
            let (keys, writes) = (command.keys(), command.effect() != Effect::Read);
            // A scan is let through, and `censor` takes out what it must not show.
            if keys.is_everything() && !matches!(command.request, Some(Request::KeyScan(_))) {
                rights.require_everywhere(if writes { Right::Admin } else { Right::Read })?;
            }
            keys.targets()
                .filter(|_| writes)
                .try_for_each(|key| rights.require(Right::Write, key))?;
            keys.iter().try_for_each(|key| rights.require(Right::Read, key))
        })
    }

    /// Checks the streams that the commands can append to without naming them.
    pub(super) async fn permit_reach(&self, commands: &[Command]) -> Result<()> {
        let Some(rights) = self.rights()?.filter(|it| !it.allow_everywhere(Right::Write)) else {
            return Ok(());
        };
        let reached = Box::pin(self.read(Reach::of(commands))).await?;
        reached.iter().try_for_each(|key| rights.require(Right::Write, key))
    }

    /// Takes the keys that the caller may not read out of the answers to scans.
    pub(super) fn censor(&self, mut answer: Answer) -> Answer {
        let censor = |response: &mut Response| {
            if let Response::KeyScan(scan) = response {
                let rights = self.rights();
                let shows = |key: &str| {
                    rights
                        .as_ref()
                        .is_ok_and(|it| it.as_ref().is_none_or(|it| it.allow(Right::Read, key)))
                };
                scan.keys.retain(|key| shows(key));
            }
        };
        match &mut answer {
            Answer::One(response) => censor(response),
            Answer::Many(batch) => {
                batch.results.iter_mut().flat_map(|it| &mut it.response).for_each(censor)
            }
        }
        answer
    }

    /// Resolves once a change of tokens has made `check` fail.
    pub(super) async fn revocation(self, check: impl Fn(&Self) -> Result<()>) -> Error {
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
