//! Creating, moving and deleting groups and consumers.

use prost_types::Duration;

use super::effort;
use super::{check_names, ids, policy};
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Effect, Handler, Outcome, ready};
use crate::engine::key_set::{Indirect, Keys};
use crate::engine::keys::no_such_key;
use crate::engine::{Context, check};
use crate::structures::stream::{Progress, Stream};

fn check_progress(start: &str, entries_read: Option<u64>) -> Result<()> {
    check::count("entries_read", entries_read)?;
    ids::group_start(start).map(drop)
}

fn progress(stream: &Stream, start: &str, entries_read: Option<u64>) -> Result<Progress> {
    let last_delivered = ids::group_start(start)?.unwrap_or(stream.marks().last_id);
    Ok(Progress { last_delivered, entries_read })
}

impl Handler for CreateGroupRequest {
    type Response = CreateGroupResponse;

    fn keys(&self) -> Keys<'_> {
        policy::keys(&self.key, Indirect::None, self.policy.as_ref())
    }

    fn check(&self) -> Result<()> {
        check::name("group", &self.group)?;
        policy::check(&self.key, self.policy.as_ref())?;
        check_progress(&self.start, self.entries_read)
    }

    fn ttl(&self) -> Option<(&str, Duration)> {
        Some((&self.key, self.ttl?))
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        if !self.create_stream {
            context.existing_stream(&self.key)?;
        }
        let policy = self.policy.as_ref().and_then(GroupPolicy::built);
        policy::check_dead_letter_key(context, policy.as_ref())?;
        let stream = context.stream_or_new(&self.key)?;
        if !stream.create_group(&self.group, progress(stream, &self.start, self.entries_read)?) {
            let group = Quoted(&self.group);
            let key = Quoted(&self.key);
            let message = format!("consumer group {group} already exists on key {key}");
            return Err(Reason::BusyGroup.error(message));
        }
        context.dispatcher(&self.key, &self.group)?.set_policy(policy)?;
        ready(CreateGroupResponse {})
    }
}

impl Handler for SeekGroupRequest {
    type Response = SeekGroupResponse;

    const EFFECT: Effect = Effect::Frees;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::None)
    }

    fn check(&self) -> Result<()> {
        check::name("group", &self.group)?;
        check::require(
            !self.start.is_empty() || self.start_time.is_some(),
            "start",
            "or start_time is required",
        )?;
        check::require(
            self.start.is_empty() || self.start_time.is_none(),
            "start",
            "cannot go with start_time",
        )?;
        self.start_time.map(|time| check::timestamp_ms("start_time", time)).transpose()?;
        check_progress(&self.start, self.entries_read)
    }

    fn effort(&self, _: &Context) -> Effort {
        Effort::LONG
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let stream = context.existing_stream(&self.key)?;
        let mut progress = progress(stream, &self.start, self.entries_read)?;
        if let Some(time) = self.start_time {
            let before_ms = check::timestamp_ms("start_time", time)?.checked_sub(1);
            let before = before_ms.map(|ms| stream.timeline().added_by(ms)).unwrap_or_default();
            progress.last_delivered = before.min(stream.marks().last_id);
        }
        context.dispatcher(&self.key, &self.group)?.seek(progress)?;
        ready(SeekGroupResponse {})
    }
}

impl Handler for DeleteGroupRequest {
    type Response = DeleteGroupResponse;

    const EFFECT: Effect = Effect::Frees;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::None)
    }

    fn check(&self) -> Result<()> {
        check::name("group", &self.group)
    }

    fn effort(&self, _: &Context) -> Effort {
        Effort::LONG
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let stream = context.stream_mut(&self.key)?.ok_or_else(|| no_such_key(&self.key))?;
        ready(DeleteGroupResponse { deleted: Some(stream.remove_group(&self.group)) })
    }
}

impl Handler for CreateConsumerRequest {
    type Response = CreateConsumerResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::None)
    }

    fn check(&self) -> Result<()> {
        check_names(&self.group, &self.consumer)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        context.existing_stream(&self.key)?;
        let mut dispatcher = context.dispatcher(&self.key, &self.group)?;
        let is_new = dispatcher.group.slot_of(&self.consumer).is_none();
        if is_new {
            dispatcher.see(&self.consumer);
        }
        ready(CreateConsumerResponse { created: Some(is_new) })
    }
}

impl Handler for DeleteConsumerRequest {
    type Response = DeleteConsumerResponse;

    const EFFECT: Effect = Effect::Frees;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::None)
    }

    fn check(&self) -> Result<()> {
        check_names(&self.group, &self.consumer)
    }

    fn effort(&self, context: &Context) -> Effort {
        effort::on_group(context, (&self.key, &self.group), |_, group| {
            Effort(
                group
                    .slot_of(&self.consumer)
                    .map_or(0, |slot| group.pending().held_by(slot).count()),
            ) * 4
        })
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        context.existing_stream(&self.key)?;
        let mut dispatcher = context.dispatcher(&self.key, &self.group)?;
        let group = &dispatcher.group;
        let held =
            group.slot_of(&self.consumer).map_or(0, |slot| group.pending().held_by(slot).count());
        if held == 0 || !self.only_if_empty {
            dispatcher.remove_consumer(&self.consumer);
        }
        ready(DeleteConsumerResponse { pending: Some(held) })
    }
}
