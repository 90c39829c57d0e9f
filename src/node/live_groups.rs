//! What lists of groups and consumers say beyond their stream's state: who is connected, and how many
//! dead letters wait. Only reads that are not logged get that, since replicas would differ on it.

use itertools::Itertools;

use super::caller::Caller;
use crate::access::{Right, Rights};
use crate::api::command::Request;
use crate::api::reply::Response;
use crate::api::{Command, GroupInfo, Result};
use crate::blocking::blocking;
use crate::engine::Answer;
use crate::engine::stream::{GroupHash, LetterCounts, group_hash};
use crate::format::proposal::Action;

/// What a command lists.
enum Listing {
    Groups { key: String },
    Consumers(GroupHash),
    Other,
}

impl Listing {
    fn of(command: &Command) -> Self {
        match &command.request {
            Some(Request::StreamListGroups(it)) => Self::Groups { key: it.key.clone() },
            Some(Request::StreamListConsumers(it)) => {
                Self::Consumers(group_hash(&it.key, &it.group))
            }
            _ => Self::Other,
        }
    }
}

/// Whether a caller may be told how many dead letters a key has.
pub fn may_count(rights: Option<&Rights>, key: &str) -> bool {
    rights.is_none_or(|it| it.allow(Right::Read, key) || it.allow(Right::Monitor, key))
}

impl Caller {
    pub(super) fn wants_live_groups(&self, action: &Action) -> bool {
        let is_listing = |command| !matches!(Listing::of(command), Listing::Other);
        self.sees_live_groups && action.commands().iter().any(is_listing)
    }

    /// As `answer_read`.
    pub(super) async fn read_live_groups(&self, action: Action) -> Result<Answer> {
        let listings = action.commands().iter().map(Listing::of).collect_vec();
        let mut answer = self.answer_read(action).await?;
        self.add_connected(&listings, &mut answer).await;
        let rights = self.rights()?;
        let node = self.node.clone();
        let add_dead_letters = move || {
            let mut letters = LetterCounts::new(node.partition().engine(), &node.letter_cache);
            letters
                .fill_in(groups(&listings, &mut answer), |key| may_count(rights.as_deref(), key));
            answer
        };
        Ok(blocking(add_dead_letters).await)
    }

    async fn add_connected(&self, listings: &[Listing], answer: &mut Answer) {
        let of_groups = groups(listings, answer).into_iter();
        let of_groups = of_groups.map(|(key, group)| group_hash(key, &group.name));
        let of_consumers = listings.iter().filter_map(|listing| match listing {
            Listing::Consumers(group) => Some(*group),
            _ => None,
        });
        let hashes = of_groups.chain(of_consumers).unique().collect_vec();
        let connected = self.node.replication().connected(&hashes).await;
        for (key, group) in groups(listings, answer) {
            connected.fill_in(key, group);
        }
        for listed in listings.iter().zip(responses(answer)) {
            if let (Listing::Consumers(group), Some(Response::StreamListConsumers(list))) = listed {
                for consumer in &mut list.consumers {
                    consumer.connected = Some(connected.has(*group, &consumer.name));
                }
            }
        }
    }
}

/// One for each command.
fn responses(answer: &mut Answer) -> Vec<Option<&mut Response>> {
    match answer {
        Answer::One(response) => vec![Some(response)],
        Answer::Many(batch) => batch.results.iter_mut().map(|it| it.response.as_mut()).collect(),
    }
}

/// Every group that was listed, with its stream's key.
fn groups<'a>(
    listings: &'a [Listing],
    answer: &'a mut Answer,
) -> Vec<(&'a str, &'a mut GroupInfo)> {
    let mut groups = Vec::new();
    for listed in listings.iter().zip(responses(answer)) {
        if let (Listing::Groups { key }, Some(Response::StreamListGroups(list))) = listed {
            groups.extend(list.groups.iter_mut().map(|group| (key.as_str(), group)));
        }
    }
    groups
}
