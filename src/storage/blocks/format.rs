//! A block on disk: two sections, each ending in a CRC that starts from the block's number.
//!
//! ```text
//! directory   varints: the count, then for each entry its ms less the previous entry's, its seq
//!             (less the previous entry's if the ms is the same), and its size
//! payload     a codec byte, then the bytes: as they are (0), or in LZ4 after their length (1)
//! ```

use bytes::Bytes;
use prost::encoding::{decode_varint, encode_varint};

use crate::storage::files::{seal, unseal};
use crate::structures::stream::{BLOCK_ENTRIES, Directory, EntryId};

const PLAIN: u8 = 0;
const LZ4: u8 = 1;

pub fn encode_directory(directory: &Directory, block: u64) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(4 * directory.ids().len() + 32);
    encode_varint(directory.ids().len() as u64, &mut bytes);
    let mut previous = EntryId::MIN;
    for (position, &id) in directory.ids().iter().enumerate() {
        let base_seq = if id.ms == previous.ms { previous.seq } else { 0 };
        encode_varint(id.ms - previous.ms, &mut bytes);
        encode_varint(id.seq - base_seq, &mut bytes);
        encode_varint(directory.span(position).len() as u64, &mut bytes);
        previous = id;
    }
    seal(&mut bytes, block as u32);
    bytes
}

pub fn decode_directory(sealed: &[u8], block: u64) -> Option<Directory> {
    let mut bytes = unseal(sealed, block as u32)?;
    let mut next = || decode_varint(&mut bytes).ok();
    let count = next().filter(|&count| count <= BLOCK_ENTRIES as u64)?;
    let mut directory = Directory::with_capacity(count as usize);
    let mut id = EntryId::MIN;
    for _ in 0..count {
        id = match (next()?, next()?) {
            (0, step) => EntryId::new(id.ms, id.seq.checked_add(step)?),
            (step, seq) => EntryId::new(id.ms.checked_add(step)?, seq),
        };
        let size = u32::try_from(next()?).ok()?;
        directory.payload_bytes().checked_add(size)?;
        directory.push(id, size);
    }
    bytes.is_empty().then_some(directory)
}

pub fn encode_payload(payload: &[u8], block: u64) -> Vec<u8> {
    let compressed = lz4_flex::compress_prepend_size(payload);
    let (codec, body) =
        if compressed.len() < payload.len() { (LZ4, &compressed[..]) } else { (PLAIN, payload) };
    let mut bytes = Vec::with_capacity(body.len() + 5);
    bytes.push(codec);
    bytes.extend_from_slice(body);
    seal(&mut bytes, block as u32);
    bytes
}

pub fn decode_payload(sealed: &[u8], block: u64) -> Option<Bytes> {
    match unseal(sealed, block as u32)? {
        [PLAIN, body @ ..] => Some(Bytes::copy_from_slice(body)),
        [LZ4, body @ ..] => lz4_flex::decompress_size_prepended(body).ok().map(Bytes::from),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_set, vec};
    use proptest::prelude::*;

    use super::*;

    fn edgy() -> impl Strategy<Value = u64> {
        prop_oneof![0..4u64, any::<u64>(), u64::MAX - 2..=u64::MAX]
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(500))]

        #[test]
        fn a_directory_round_trips_under_its_own_number(ids in btree_set((edgy(), edgy()), 0..40)) {
            let mut directory = Directory::default();
            for (ms, seq) in ids {
                directory.push(EntryId::new(ms, seq), (ms ^ seq) as u32 % 70_000);
            }
            let encoded = encode_directory(&directory, 7);
            prop_assert_eq!(decode_directory(&encoded, 7), Some(directory));
            prop_assert_eq!(decode_directory(&encoded, 8), None);
        }

        #[test]
        fn a_payload_round_trips_unless_damaged(payload in vec(0..4u8, 0..400), at: prop::sample::Index) {
            let mut encoded = encode_payload(&payload, 7);
            prop_assert_eq!(decode_payload(&encoded, 7), Some(payload.into()));
            *at.get_mut(&mut encoded) ^= 1;
            prop_assert_eq!(decode_payload(&encoded, 7), None);
        }

        #[test]
        fn what_decodes_as_a_directory_has_its_count(numbers in vec(edgy(), 0..8)) {
            let mut bytes = Vec::new();
            numbers.iter().for_each(|&number| encode_varint(number, &mut bytes));
            seal(&mut bytes, 7);
            if let Some(directory) = decode_directory(&bytes, 7) {
                prop_assert_eq!(1 + 3 * directory.ids().len(), numbers.len());
            }
        }
    }
}
