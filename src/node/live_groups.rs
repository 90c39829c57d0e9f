//! What lists of groups and consumers say beyond their stream's state: who is connected, and how many
//! dead letters wait. Only reads that are not logged get that, since replicas would differ on it.

use futures_util::future::join_all;
use itertools::Itertools;

use super::caller::Caller;
use crate::access::{Right, Rights};
use crate::api::command::Request;
use crate::api::reply::Response;
use crate::api::{Command, GroupInfo, GroupOverview, OverviewResponse, Result};
use crate::blocking::blocking;
use crate::engine::stream::{Connected, GroupHash, LetterCounts, group_hash};
use crate::engine::{Answer, Effect, Handler};
use crate::format::partition_call::Request as PartRequest;
use crate::format::proposal::Action;
use crate::format::{ListConnectedRequest, Slots};

/// What a command lists.
pub enum Listing {
    Groups { key: String },
    Consumers { key: String, group: GroupHash },
    Other,
}

impl Listing {
    fn of(command: &Command) -> Self {
        match &command.request {
            Some(Request::StreamListGroups(it)) => Self::Groups { key: it.key.clone() },
            Some(Request::StreamListConsumers(it)) => {
                Self::Consumers { key: it.key.clone(), group: group_hash(&it.key, &it.group) }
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
    /// One for each command. `None` if the answer needs nothing added.
    pub(super) fn listings(&self, action: &Action) -> Option<Vec<Listing>> {
        let is_listing = |command: &Command| {
            matches!(
                command.request,
                Some(Request::StreamListGroups(_) | Request::StreamListConsumers(_))
            )
        };
        let commands = action.commands();
        let is_wanted = self.sees_live_groups
            && commands.iter().any(is_listing)
            && action.effect() == Effect::Read;
        is_wanted.then(|| commands.iter().map(Listing::of).collect())
    }

    pub(super) async fn add_live_groups(&self, listings: &[Listing], answer: &mut Answer) {
        self.add_connected(listings, answer).await;
        self.add_dead_letters(groups(listings, answer)).await;
    }

    async fn add_connected(&self, listings: &[Listing], answer: &mut Answer) {
        let of_groups = groups(listings, answer).into_iter();
        let of_groups = of_groups.map(|(key, group)| (key, group_hash(key, &group.name)));
        let of_consumers = listings.iter().filter_map(|listing| match listing {
            Listing::Consumers { key, group } => Some((key.as_str(), *group)),
            _ => None,
        });
        let listed = of_groups.chain(of_consumers).unique().collect_vec();
        let mut connected = Connected::default();
        for (slots, own) in self.node.map().layout.group(listed, |it| it.0).unwrap_or_default() {
            let groups = own.into_iter().map(|it| it.1).collect();
            let request = PartRequest::Connected(ListConnectedRequest { route: None, groups });
            let reply = self.call_partition(slots.first, request).await;
            connected.add_all(reply.ok().and_then(|it| it.fields.connected).unwrap_or_default());
        }
        for (key, group) in groups(listings, answer) {
            connected.fill_in(key, group);
        }
        for listed in listings.iter().zip(answer.responses_mut()) {
            if let (Listing::Consumers { group, .. }, Some(Response::StreamListConsumers(list))) =
                listed
            {
                for consumer in &mut list.consumers {
                    consumer.connected = Some(connected.has(*group, &consumer.name));
                }
            }
        }
    }

    /// Each group comes with its stream's key. One whose letters are in a partition that does not answer gets no count.
    pub(super) async fn add_dead_letters(&self, mut groups: Vec<(&str, &mut GroupInfo)>) {
        groups.retain(|(_, group)| group.dead_letter_key().is_some());
        groups.iter_mut().for_each(|(_, group)| group.waiting_dead_letters = None);
        let by_partition =
            self.node.map().layout.group(groups, |it| it.1.dead_letter_key().unwrap_or_default());
        let count = async |slots: Slots, own: Vec<(&str, &mut GroupInfo)>| {
            let listed = own.iter().map(|(key, group)| GroupOverview {
                key: key.to_string(),
                group: Some(GroupInfo::clone(group)),
                ..GroupOverview::default()
            });
            let request = PartRequest::Letters(OverviewResponse {
                groups: listed.collect(),
                ..<_>::default()
            });
            let reply = self.call_partition(slots.first, request).await;
            let counted = reply.ok().and_then(|it| it.fields.overview).unwrap_or_default().groups;
            own.into_iter()
                .zip(counted)
                .for_each(|(it, counted)| *it.1 = counted.group.unwrap_or_default());
        };
        let mut counts = Vec::new();
        for (slots, own) in by_partition.unwrap_or_default() {
            counts.push(count(slots, own));
        }
        join_all(counts).await;
    }

    pub(super) async fn count_letters(
        &self,
        mut listed: OverviewResponse,
    ) -> Result<OverviewResponse> {
        let rights = self.rights()?;
        let caller = self.clone();
        Ok(blocking(move || {
            let mut letters =
                LetterCounts::new(caller.partition().engine(), &caller.node.letter_cache);
            let groups = listed
                .groups
                .iter_mut()
                .filter_map(|it| Some((it.key.as_str(), it.group.as_mut()?)));
            letters.fill_in(groups.collect(), |key| may_count(rights.as_deref(), key));
            listed
        })
        .await)
    }
}

/// Every group that was listed, with its stream's key.
fn groups<'a>(
    listings: &'a [Listing],
    answer: &'a mut Answer,
) -> Vec<(&'a str, &'a mut GroupInfo)> {
    let mut groups = Vec::new();
    for listed in listings.iter().zip(answer.responses_mut()) {
        if let (Listing::Groups { key }, Some(Response::StreamListGroups(list))) = listed {
            groups.extend(list.groups.iter_mut().map(|group| (key.as_str(), group)));
        }
    }
    groups
}
