//! The keys of a checkpoint's rows. `proto/fourfold/internal/v1/rows.proto` has their values.
//!
//! A key is a path of steps, each a tag byte and a big-endian `u64`. So a row sorts just before
//! the rows that belong to it, and its key is their prefix.
//!
//! ```text
//! 0 step                          RoundRow
//! 1 object                        ObjectRow
//! 1 object  1 number              a bitmap page, IdsRow, MembersRow or SegmentRow
//! 1 object  2 group               GroupRow
//! 1 object  2 group  1 chunk      ConsumersRow
//! 1 object  2 group  2 chunk      PendingRow
//! 1 object  3 chunk               ReceiptsRow
//! 1 object  4 number              DelayedRow
//! 1 object  5 number              fourfold.v1.Fence
//! 1 object  6 chunk               StaysRow
//! 1 object  7 chunk               TombstonesRow
//! 2 block                         BlockRow
//! 3 sequence                      RequestRow, in version 1
//! 4 0                             CheckpointRow
//! ```

use smallvec::SmallVec;

const STEP_BYTES: usize = 9;

/// The first step of a key.
#[derive(Clone, Copy, Debug)]
pub enum Table {
    Rounds = 0,
    Objects = 1,
    Blocks = 2,
    Requests = 3,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum RowKey {
    Round(u64),
    Object(u64),
    Part { object: u64, number: u64 },
    Group { object: u64, group: u32 },
    Consumers { object: u64, group: u32, chunk: u32 },
    Pending { object: u64, group: u32, chunk: u32 },
    Receipts { object: u64, chunk: u32 },
    Delayed { object: u64, number: u64 },
    Fence { object: u64, number: u64 },
    Stays { object: u64, chunk: u32 },
    Tombstones { object: u64, chunk: u32 },
    Block(u64),
    Request(u64),
    Checkpoint,
}

impl RowKey {
    /// The object whose row this one comes under.
    pub fn owner(self) -> Option<u64> {
        match self {
            Self::Part { object, .. }
            | Self::Group { object, .. }
            | Self::Consumers { object, .. }
            | Self::Pending { object, .. }
            | Self::Receipts { object, .. }
            | Self::Delayed { object, .. }
            | Self::Fence { object, .. }
            | Self::Stays { object, .. }
            | Self::Tombstones { object, .. } => Some(object),
            Self::Round(_)
            | Self::Object(_)
            | Self::Block(_)
            | Self::Request(_)
            | Self::Checkpoint => None,
        }
    }

    pub fn encode(self) -> SmallVec<[u8; 3 * STEP_BYTES]> {
        let steps: &[(u8, u64)] = match self {
            Self::Round(step) => &[(0, step)],
            Self::Object(object) => &[(1, object)],
            Self::Part { object, number } => &[(1, object), (1, number)],
            Self::Group { object, group } => &[(1, object), (2, group.into())],
            Self::Consumers { object, group, chunk } => {
                &[(1, object), (2, group.into()), (1, chunk.into())]
            }
            Self::Pending { object, group, chunk } => {
                &[(1, object), (2, group.into()), (2, chunk.into())]
            }
            Self::Receipts { object, chunk } => &[(1, object), (3, chunk.into())],
            Self::Delayed { object, number } => &[(1, object), (4, number)],
            Self::Fence { object, number } => &[(1, object), (5, number)],
            Self::Stays { object, chunk } => &[(1, object), (6, chunk.into())],
            Self::Tombstones { object, chunk } => &[(1, object), (7, chunk.into())],
            Self::Block(block) => &[(2, block)],
            Self::Request(sequence) => &[(3, sequence)],
            Self::Checkpoint => &[(4, 0)],
        };
        let bytes = |&(tag, number): &(u8, u64)| [tag].into_iter().chain(number.to_be_bytes());
        steps.iter().flat_map(bytes).collect()
    }

    pub fn decode(key: &[u8]) -> Option<Self> {
        let (steps, []) = key.as_chunks::<STEP_BYTES>() else {
            return None;
        };
        let step = |&[tag, number @ ..]: &[u8; STEP_BYTES]| (tag, u64::from_be_bytes(number));
        let steps: SmallVec<[_; 3]> = steps.iter().map(step).collect();
        Some(match steps[..] {
            [(0, step)] => Self::Round(step),
            [(1, object)] => Self::Object(object),
            [(1, object), (1, number)] => Self::Part { object, number },
            [(1, object), (2, group), ref rest @ ..] => {
                let group = group.try_into().ok()?;
                match *rest {
                    [] => Self::Group { object, group },
                    [(1, chunk)] => {
                        Self::Consumers { object, group, chunk: chunk.try_into().ok()? }
                    }
                    [(2, chunk)] => Self::Pending { object, group, chunk: chunk.try_into().ok()? },
                    _ => return None,
                }
            }
            [(1, object), (3, chunk)] => Self::Receipts { object, chunk: chunk.try_into().ok()? },
            [(1, object), (4, number)] => Self::Delayed { object, number },
            [(1, object), (5, number)] => Self::Fence { object, number },
            [(1, object), (6, chunk)] => Self::Stays { object, chunk: chunk.try_into().ok()? },
            [(1, object), (7, chunk)] => Self::Tombstones { object, chunk: chunk.try_into().ok()? },
            [(2, block)] => Self::Block(block),
            [(3, sequence)] => Self::Request(sequence),
            [(4, 0)] => Self::Checkpoint,
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::RowKey;

    #[test]
    fn keys_round_trip_and_sort_in_the_order_of_writing() {
        let object = 255;
        let group = 255;
        let keys = [
            RowKey::Round(u64::MAX),
            RowKey::Object(object),
            RowKey::Part { object, number: u64::MAX },
            RowKey::Group { object, group },
            RowKey::Consumers { object, group, chunk: u32::MAX },
            RowKey::Pending { object, group, chunk: 0 },
            RowKey::Group { object, group: 256 },
            RowKey::Receipts { object, chunk: 0 },
            RowKey::Delayed { object, number: 0 },
            RowKey::Fence { object, number: 0 },
            RowKey::Stays { object, chunk: 0 },
            RowKey::Tombstones { object, chunk: 0 },
            RowKey::Object(256),
            RowKey::Block(0),
            RowKey::Request(0),
            RowKey::Checkpoint,
        ];
        assert!(keys.map(RowKey::encode).is_sorted_by(|a, b| a < b));
        assert_eq!(keys.map(|key| RowKey::decode(&key.encode())), keys.map(Some));
    }
}
