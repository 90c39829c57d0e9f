//! The largest keys and streams, and the groups that most need attention.
//!
//! - `walk`: looking at many keys without holding up writes, and keeping the greatest few.
//! - `keys` and `groups`: the two parts of the reply. `viewer`: what they need from the node.

mod groups;
mod keys;
mod viewer;
mod walk;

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

        let mut bytes = response.encoded_len();
        let mut fits = |item_bytes: usize| {
            bytes += item_bytes;
            (bytes as u64) < viewer.reply_bytes
        };
        response.groups = groups.into_iter().take_while(|it| fits(it.encoded_len())).collect();
        response.streams = streams.into_iter().take_while(|it| fits(it.encoded_len())).collect();
        Ok(response)
    }
}
