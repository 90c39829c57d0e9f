//! The largest keys and streams, and the groups that most need attention.
//!
//! - `walk`: looking at many keys without holding up writes, and keeping the greatest few.
//! - `keys` and `groups`: the two parts of the reply. `viewer`: what they need from the node.

mod groups;
mod keys;
mod viewer;
mod walk;

use std::cmp::Reverse;

use prost::Message;

pub use viewer::Viewer;

use super::engine::Engine;
use crate::api::*;

const KEYS_MAX: u32 = 100;
const GROUPS_MAX: u32 = 1000;
const STREAMS_MAX: u32 = 1000;

impl Engine {
    /// It blocks, and needs a tokio runtime at hand.
    pub fn overview(&self, request: OverviewRequest, viewer: &Viewer) -> Result<OverviewResponse> {
        for (field, asked, limit) in [
            ("keys", request.keys, KEYS_MAX),
            ("groups", request.groups, GROUPS_MAX),
            ("streams", request.streams, STREAMS_MAX),
        ] {
            if asked > limit {
                return Err(Reason::TooLarge.error(format!("{field} is over the limit of {limit}")));
            }
        }
        let mut response = OverviewResponse::default();
        let streams;
        (response.keys, streams, response.keys_sampled) = keys::largest(self, request, viewer);
        let (groups, group_count) = groups::most_urgent(self, request.groups as usize, viewer);
        response.group_count = Some(group_count);

        response.groups = groups;
        response.streams = streams;
        Ok(response.cut_to(viewer.reply_bytes))
    }
}

impl OverviewResponse {
    /// From those of several partitions.
    pub fn join(parts: Vec<Self>, request: OverviewRequest, reply_bytes: u64) -> Self {
        let mut all = Self { group_count: Some(0), ..Self::default() };
        for mut part in parts {
            all.keys.append(&mut part.keys);
            all.groups.append(&mut part.groups);
            all.streams.append(&mut part.streams);
            all.keys_sampled |= part.keys_sampled;
            all.group_count = Some(all.group_count() + part.group_count());
        }
        all.keys.sort_by_key(|it| Reverse(it.memory_bytes() + it.entry_bytes()));
        all.keys.truncate(request.keys as usize);
        all.streams.sort_by_key(|it| Reverse(it.bytes));
        all.streams.truncate(request.streams as usize);
        groups::sort_by_urgency(&mut all.groups);
        all.groups.truncate(request.groups as usize);
        all.cut_to(reply_bytes)
    }

    fn cut_to(mut self, reply_bytes: u64) -> Self {
        let groups = std::mem::take(&mut self.groups);
        let streams = std::mem::take(&mut self.streams);
        let mut bytes = self.encoded_len();
        let mut fits = |item_bytes: usize| {
            bytes += item_bytes;
            (bytes as u64) < reply_bytes
        };
        self.groups = groups.into_iter().take_while(|it| fits(it.encoded_len())).collect();
        self.streams = streams.into_iter().take_while(|it| fits(it.encoded_len())).collect();
        self
    }
}
