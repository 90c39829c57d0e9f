//! What a write must fit into. Every member applies it, so that is the room of the tightest.

use std::fmt;

/// The least that any member allows of something.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Limit {
    pub bytes: u64,
    pub owner: Owner,
}

/// Of equal limits, this node's comes first.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Owner {
    ThisNode,
    Peer(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For keys and values.
    pub memory: Limit,
    /// For one request.
    pub request: Limit,
    /// The bytes of writes that the other members' disks can still take. This node checks its own.
    pub peer_disk: Option<Limit>,
}

impl Limits {
    pub fn own(max_memory: u64, largest_request_bytes: u64) -> Self {
        let own = |bytes| Limit { bytes, owner: Owner::ThisNode };
        Self { memory: own(max_memory), request: own(largest_request_bytes), peer_disk: None }
    }
}

/// To follow a limit in a message: nothing, or " on node 3".
impl fmt::Display for Owner {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ThisNode => Ok(()),
            Self::Peer(id) => write!(formatter, " on node {id}"),
        }
    }
}
