//! Counts distinct elements in 12 KB at most, with a standard error of 0.81%.
//!
//! # Layout
//!
//! An element's hash picks one of 16,384 registers and gives a rank; a register keeps the highest
//! rank it has met. A sketch is held as the string that Redis would hold:
//!
//! ```text
//! 0      4          5        8                    16
//! | HYLL | encoding | unused | cached count (LE)  | registers, sparse or dense ...
//! ```
//!
//! The top bit of the cached count marks it stale.
//!
//! # Invariants
//!
//! - The bytes are always a valid sketch: only [`Sketch::from_bytes`] can fail.
//! - They depend only on the adds and merges made, in order. Counting never changes them, so
//!   replicas agree whatever was read from them.
//! - A sketch is sparse until a write would take it past 3,000 bytes or needs a rank above 32, and
//!   dense ever after.
//!
//! # Costs
//!
//! An add is O(1) when dense and O(bytes) when sparse, less in a batch. Counting and merging make
//! one pass over each sketch; counting an unchanged one again is O(1). Clones share their bytes
//! until one is written.

mod dense;
mod estimate;
mod hash;
mod overlap;
mod packed_max;
mod parameters;
mod registers;
mod sparse;
#[cfg(test)]
mod tests;

use std::sync::{Arc, OnceLock};

pub use estimate::Estimate;
use estimate::Histogram;
pub use overlap::overlap;
use parameters::{HEADER_BYTES, Observation, REGISTERS};
use registers::Registers;

/// About half a millisecond of merging, which pays for waking other threads.
const SKETCHES_PER_THREAD: usize = 1024;

const MAGIC: &[u8; 4] = b"HYLL";
const ENCODING_AT: usize = 4;
const CACHE_AT: usize = 8;
const DENSE: u8 = 0;
const SPARSE: u8 = 1;
/// The top bit of the header's last byte.
const CACHE_STALE: u8 = 0x80;

/// The longest valid sketch: sparse, and spending two bytes on every register.
pub const MAX_BYTES: usize = HEADER_BYTES + 2 * REGISTERS;

/// Why a string is not a sketch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidSketch {
    /// Redis's WRONGTYPE.
    #[error("the string is not a HyperLogLog")]
    NotASketch,
    /// Redis's INVALIDOBJ.
    #[error("the HyperLogLog's runs do not add up to 16,384 registers")]
    Corrupt,
}

/// A HyperLogLog, interchangeable with Redis's.
#[derive(Clone, Debug)]
pub struct Sketch {
    bytes: Arc<Vec<u8>>,
    /// Does the work of the header's cache, which a read may not fill.
    estimate: OnceLock<u64>,
    edits: u64,
}

/// What follows the header.
enum Body<'a> {
    Sparse(&'a [u8]),
    Dense(&'a dense::Packed),
}

impl Default for Sketch {
    fn default() -> Self {
        let mut bytes = [&MAGIC[..], &[0; HEADER_BYTES - MAGIC.len()], &sparse::EMPTY].concat();
        bytes[ENCODING_AT] = SPARSE;
        bytes[HEADER_BYTES - 1] = CACHE_STALE;
        Self::from_valid(bytes)
    }
}

impl Sketch {
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, InvalidSketch> {
        let (header, body) = bytes
            .split_at_checked(HEADER_BYTES)
            .filter(|(header, _)| header.starts_with(MAGIC))
            .ok_or(InvalidSketch::NotASketch)?;
        match header[ENCODING_AT] {
            DENSE if body.len() == dense::BYTES => {}
            SPARSE if sparse::is_valid(body) => {}
            SPARSE => return Err(InvalidSketch::Corrupt),
            _ => return Err(InvalidSketch::NotASketch),
        }
        Ok(Self::from_valid(bytes.to_vec()))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Rises with any change to the bytes.
    pub fn edition(&self) -> u64 {
        self.edits
    }

    /// The memory held, even if shared.
    pub fn heap_bytes(&self) -> usize {
        2 * size_of::<usize>() + size_of::<Vec<u8>>() + self.bytes.capacity()
    }

    /// Returns whether any register changed.
    pub fn add<'a>(&mut self, elements: impl IntoIterator<Item = &'a [u8]>) -> bool {
        self.add_noting(elements, |_| {})
    }

    /// As `add`, and tells `note` the place of each element that raised a register.
    pub fn add_noting<'a>(
        &mut self,
        elements: impl IntoIterator<Item = &'a [u8]>,
        mut note: impl FnMut(usize),
    ) -> bool {
        let mut changed = false;
        self.observe(elements.into_iter().map(hash::observe), |place| {
            changed = true;
            note(place);
        });
        if changed {
            self.forget_count();
        }
        changed
    }

    /// What a union spends on it, where 1 is for a dense sketch: about half a microsecond.
    pub fn merge_cost(&self) -> usize {
        if self.is_dense() { 1 } else { 1 + self.bytes.len() / 128 }
    }

    /// The estimated number of distinct elements, at most `i64::MAX`. Like Redis, this believes a
    /// cached count that came with the bytes.
    pub fn count(&self) -> u64 {
        self.cached_count().unwrap_or_else(|| {
            *self.estimate.get_or_init(|| {
                let mut histogram = Histogram::default();
                match self.body() {
                    Body::Sparse(body) => {
                        sparse::runs(body).for_each(|run| histogram.add_run(run.rank, run.len));
                    }
                    Body::Dense(_) => histogram = union([self]).histogram(),
                }
                histogram.estimate()
            })
        })
    }

    /// Becomes the union of itself and `sources`, and dense if any of them is.
    pub fn merge(&mut self, sources: &[&Sketch]) {
        let all = || sources.iter().copied().chain([&*self]);
        if all().any(Sketch::is_dense) {
            let registers = union(all());
            self.make_dense(&registers);
        } else {
            // Register by register, because where runs are split depends on the order of writes.
            self.observe(union(sources.iter().copied()).observations(), |_| {});
        }
        self.forget_count();
    }

    fn from_valid(bytes: Vec<u8>) -> Self {
        Self { bytes: Arc::new(bytes), estimate: OnceLock::new(), edits: 0 }
    }

    pub fn is_dense(&self) -> bool {
        self.bytes[ENCODING_AT] == DENSE
    }

    fn body(&self) -> Body<'_> {
        match self.bytes.last_chunk() {
            Some(packed) if self.is_dense() => Body::Dense(packed),
            _ => Body::Sparse(&self.bytes[HEADER_BYTES..]),
        }
    }

    fn cached_count(&self) -> Option<u64> {
        let cache = *self.bytes[CACHE_AT..].first_chunk()?;
        (cache[7] & CACHE_STALE == 0).then_some(u64::from_le_bytes(cache))
    }

    fn forget_count(&mut self) {
        self.edits += 1;
        Arc::make_mut(&mut self.bytes)[HEADER_BYTES - 1] |= CACHE_STALE;
        self.estimate.take();
    }

    fn observe(
        &mut self,
        observations: impl Iterator<Item = Observation>,
        mut raised: impl FnMut(usize),
    ) {
        let mut observations = observations.enumerate();
        let mut refused = None;
        if !self.is_dense() {
            let mut editor = sparse::Editor::new(Arc::make_mut(&mut self.bytes));
            refused = observations.find(|&(place, observation)| match editor.raise(observation) {
                Ok(has_risen) => {
                    has_risen.then(|| raised(place));
                    false
                }
                Err(sparse::Outgrown) => true,
            });
            if refused.is_none() {
                return;
            }
            self.make_dense(&union([&*self]));
        }
        let packed = &mut Arc::make_mut(&mut self.bytes)[HEADER_BYTES..];
        for (place, observation) in refused.into_iter().chain(observations) {
            if dense::raise(packed, observation) {
                raised(place);
            }
        }
    }

    fn make_dense(&mut self, registers: &Registers) {
        let mut bytes = vec![0; HEADER_BYTES + dense::BYTES];
        bytes[..HEADER_BYTES].copy_from_slice(&self.bytes[..HEADER_BYTES]);
        bytes[ENCODING_AT] = DENSE;
        registers.pack_into(&mut bytes[HEADER_BYTES..]);
        self.bytes = Arc::new(bytes);
    }
}

/// The estimated size of the union. As in a PFCOUNT of several keys, cached counts play no part.
pub fn union_count(sketches: &[&Sketch]) -> u64 {
    fn by_halves(sketches: &[&Sketch]) -> Registers {
        if sketches.len() <= SKETCHES_PER_THREAD {
            return union(sketches.iter().copied());
        }
        let (first, second) = sketches.split_at(sketches.len() / 2);
        let (mut first, second) = rayon::join(|| by_halves(first), || by_halves(second));
        first.absorb(&second);
        first
    }
    by_halves(sketches).histogram().estimate()
}

fn union<'a>(sketches: impl IntoIterator<Item = &'a Sketch>) -> Registers {
    let mut registers = Registers::new();
    let mut dense = Vec::new();
    for sketch in sketches {
        match sketch.body() {
            Body::Sparse(body) => registers.absorb_runs(sparse::runs(body)),
            Body::Dense(packed) => dense.push(packed),
        }
    }
    registers.absorb_packed(&dense);
    registers
}
