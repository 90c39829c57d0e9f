//! A Bloom filter of request IDs, which can be halved when memory is short.
//!
//! **Layout.** A power of two of blocks, each one cache line. The top bits of an ID's hash pick a block,
//! and the low bits pick one bit in each of its eight words.
//!
//! **Costs.** One cache miss for a lookup. It errs about once in 8,000 with 24 bits for each ID, once in
//! 1,000 with 16, and once in 30 with 8.

const WORDS: usize = 8;
const BLOCK_BYTES: usize = WORDS * 8;
const BITS_PER_ID_MIN: u64 = 24;

pub struct Filter(Box<[[u64; WORDS]]>);

impl Filter {
    pub fn with_capacity(ids: u64) -> Self {
        let blocks = (ids * BITS_PER_ID_MIN).div_ceil(8 * BLOCK_BYTES as u64).next_power_of_two();
        Self(vec![[0; WORDS]; blocks as usize].into())
    }

    /// One that rules nothing out.
    pub fn full() -> Self {
        Self(Box::new([[u64::MAX; WORDS]]))
    }

    pub fn insert(&mut self, id: u128) {
        let block = &mut self.0[share(id, self.0.len() as u64) as usize];
        block.iter_mut().zip(bits(id)).for_each(|(word, bit)| *word |= bit);
    }

    pub fn may_have(&self, id: u128) -> bool {
        let block = &self.0[share(id, self.0.len() as u64) as usize];
        block.iter().zip(bits(id)).all(|(word, bit)| word & bit != 0)
    }

    /// The same IDs in half of the bytes. `None` if it is as small as can be.
    pub fn halved(&self) -> Option<Self> {
        let (pairs, []) = self.0.as_chunks::<2>() else { return None };
        Some(Self(pairs.iter().map(|[a, b]| std::array::from_fn(|at| a[at] | b[at])).collect()))
    }

    pub fn bytes(&self) -> u64 {
        (self.0.len() * BLOCK_BYTES) as u64
    }

    /// What halving can give back in all.
    pub fn spare_bytes(&self) -> u64 {
        self.bytes() - BLOCK_BYTES as u64
    }

    pub fn encode(&self) -> Vec<u8> {
        self.0.as_flattened().iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (blocks, []) = bytes.as_chunks::<BLOCK_BYTES>() else { return None };
        let words = |block: &[u8; BLOCK_BYTES]| {
            std::array::from_fn(|at| u64::from_le_bytes(block.as_chunks().0[at]))
        };
        blocks.len().is_power_of_two().then(|| Self(blocks.iter().map(words).collect()))
    }
}

/// Which of so many equal parts of all hashes this one is in.
pub fn share(id: u128, parts: u64) -> u64 {
    (((id >> 64) * u128::from(parts)) >> 64) as u64
}

fn bits(id: u128) -> [u64; WORDS] {
    std::array::from_fn(|word| 1 << (id as u64 >> (6 * word) & 63))
}
