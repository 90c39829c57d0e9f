//! 65,536 bits in whichever of four forms suits them.
//!
//! | Form   | Holds                                          | When                      |
//! |--------|------------------------------------------------|---------------------------|
//! | absent | nothing                                        | no bit is set             |
//! | sparse | sorted positions of the set bits               | few are, 1,024 at most    |
//! | dense  | a count, and the bytes up to the last nonzero  | otherwise                 |
//! | full   | nothing                                        | every bit is set          |
//!
//! A dense page may stop short of 8 KiB, which is what makes short strings cheap. Reading a bit
//! is O(1), or O(log n) when sparse. A write costs at worst one pass over the page: when it is
//! shared, or changes form.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::kernels::{self, Block, PAGE_BYTES};

pub const PAGE_BITS: usize = PAGE_BYTES * 8;

/// A page is sparse while its bytes would cost at least this much per set bit. An array breaks even
/// at 2, but near there it combines several times slower than the bytes do.
const SPARSE_BYTES_PER_BIT: usize = 8;
const SPARSE_BITS_MAX: usize = PAGE_BYTES / SPARSE_BYTES_PER_BIT;

/// The allocation behind an `Arc<Vec<_>>`: two counters and the vector itself.
const ARC_BYTES: usize = 2 * size_of::<usize>() + size_of::<Vec<u8>>();

pub(super) static ABSENT: Page = Page(Form::Absent);
pub(super) static FULL: Page = Page(Form::Full);
static FULL_BYTES: Block = [0xff; PAGE_BYTES];

/// 8 KiB of a bitmap: the unit that is shared, copied on write and stored.
#[derive(Clone, Debug)]
pub struct Page(Form);

#[derive(Clone, Debug)]
enum Form {
    Absent,
    Sparse(Arc<Vec<u16>>),
    // Not `Arc<[u8]>`, whose counters would misalign the bytes and push 8 KiB into the
    // allocator's next size class.
    Dense { ones: u32, bytes: Arc<Vec<u8>> },
    Full,
}

impl Page {
    /// A page that starts with `bytes`, of which `ones` bits are set.
    pub(super) fn from_counted_bytes(bytes: &[u8], ones: usize) -> Self {
        match ones {
            0 => return Self(Form::Absent),
            PAGE_BITS => return Self(Form::Full),
            _ => {}
        }
        let bytes = kernels::trim_zeros(bytes);
        if ones * SPARSE_BYTES_PER_BIT <= bytes.len() {
            return Self(Form::Sparse(Arc::new(kernels::positions(bytes, 0, ones))));
        }
        // Whole pages are combined where they lie, so one that is nearly whole is padded.
        let nearly_whole = bytes.len() > PAGE_BYTES / 4 * 3;
        let len = if nearly_whole { PAGE_BYTES } else { bytes.len() };
        let mut padded = Vec::with_capacity(len);
        padded.extend_from_slice(bytes);
        padded.resize(len, 0);
        Self(Form::Dense { ones: ones as u32, bytes: Arc::new(padded) })
    }

    /// `positions` must be strictly increasing.
    pub(super) fn from_positions(positions: Vec<u16>) -> Self {
        let mut page = Self(Form::Sparse(Arc::new(positions)));
        page.settle();
        page
    }

    pub(super) fn is_absent(&self) -> bool {
        matches!(self.0, Form::Absent)
    }

    pub(super) fn is_full(&self) -> bool {
        matches!(self.0, Form::Full)
    }

    pub(super) fn ones(&self) -> usize {
        match &self.0 {
            Form::Absent => 0,
            Form::Sparse(positions) => positions.len(),
            Form::Dense { ones, .. } => *ones as usize,
            Form::Full => PAGE_BITS,
        }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        match &self.0 {
            Form::Absent | Form::Full => 0,
            Form::Sparse(positions) => ARC_BYTES + positions.capacity() * size_of::<u16>(),
            Form::Dense { bytes, .. } => ARC_BYTES + bytes.capacity(),
        }
    }

    /// The length up to and including the last nonzero byte.
    pub(super) fn used_bytes(&self) -> usize {
        match &self.0 {
            Form::Absent => 0,
            Form::Sparse(positions) => positions.last().map_or(0, |&last| byte_of(last) + 1),
            Form::Dense { bytes, .. } => kernels::trim_zeros(bytes).len(),
            Form::Full => PAGE_BYTES,
        }
    }

    /// All 8 KiB, if they are at hand without expanding anything.
    pub(super) fn as_block(&self) -> Option<&Block> {
        match &self.0 {
            Form::Absent | Form::Sparse(_) => None,
            Form::Dense { bytes, .. } => bytes.as_slice().try_into().ok(),
            Form::Full => Some(&FULL_BYTES),
        }
    }

    /// The positions of the set bits, in order.
    pub(super) fn positions(&self) -> Cow<'_, [u16]> {
        match &self.0 {
            Form::Absent => Cow::Borrowed(&[]),
            Form::Sparse(positions) => Cow::Borrowed(positions),
            Form::Dense { bytes, .. } => kernels::positions(bytes, 0, self.ones()).into(),
            Form::Full => (0..=u16::MAX).collect(),
        }
    }

    pub(super) fn get(&self, position: u16) -> bool {
        match &self.0 {
            Form::Absent => false,
            Form::Sparse(positions) => positions.binary_search(&position).is_ok(),
            Form::Dense { bytes, .. } => {
                bytes.get(byte_of(position)).is_some_and(|byte| byte & mask_of(position) != 0)
            }
            Form::Full => true,
        }
    }

    /// Returns whether the bit changed.
    pub(super) fn set(&mut self, position: u16, value: bool) -> bool {
        match &mut self.0 {
            Form::Absent if value => self.0 = Form::Sparse(Arc::new(vec![position])),
            Form::Sparse(positions) => match (positions.binary_search(&position), value) {
                (Err(at), true) => Arc::make_mut(positions).insert(at, position),
                (Ok(at), false) => drop(Arc::make_mut(positions).remove(at)),
                _ => return false,
            },
            _ => {
                if self.get(position) == value {
                    return false;
                }
                self.edit_dense(byte_of(position) + 1, |ones, bytes| {
                    bytes[byte_of(position)] ^= mask_of(position);
                    if value { ones + 1 } else { ones - 1 }
                });
            }
        }
        self.settle();
        true
    }

    /// Copies from byte `offset` into `out`, which must be zeroed and end within the page.
    pub(super) fn read_into_zeroed(&self, offset: usize, out: &mut [u8]) {
        match &self.0 {
            Form::Absent => {}
            Form::Sparse(positions) => {
                let bits = offset * 8..(offset + out.len()) * 8;
                for &position in &positions[entries_within(positions, bits)] {
                    out[byte_of(position) - offset] |= mask_of(position);
                }
            }
            Form::Dense { bytes, .. } => {
                let bytes = bytes.get(offset..).unwrap_or_default();
                let len = bytes.len().min(out.len());
                out[..len].copy_from_slice(&bytes[..len]);
            }
            Form::Full => out.fill(0xff),
        }
    }

    /// Overwrites from byte `offset` with `data`, which must end within the page. Returns false
    /// only if nothing changed.
    pub(super) fn write(&mut self, offset: usize, data: &[u8]) -> bool {
        let end = offset + data.len();
        let bits = offset * 8..end * 8;
        let added = kernels::count_ones(data);
        let removed = self.count(bits.clone());
        if added == 0 && removed == 0 {
            return false;
        }
        let ones = self.ones() - removed + added;
        if offset == 0 && removed == self.ones() {
            *self = Self::from_counted_bytes(data, ones);
            return true;
        }
        let new_positions = || kernels::positions(data, bits.start, added);
        match &mut self.0 {
            Form::Absent if ones <= SPARSE_BITS_MAX => {
                self.0 = Form::Sparse(Arc::new(new_positions()));
            }
            Form::Sparse(positions) if ones <= SPARSE_BITS_MAX => {
                let old = entries_within(positions, bits.clone());
                Arc::make_mut(positions).splice(old, new_positions());
            }
            _ => self.edit_dense(end, |_, bytes| {
                bytes[offset..end].copy_from_slice(data);
                ones as u32
            }),
        }
        self.settle();
        true
    }

    pub(super) fn count(&self, bits: Range<usize>) -> usize {
        match &self.0 {
            _ if bits.len() == PAGE_BITS => self.ones(),
            Form::Absent => 0,
            Form::Sparse(positions) => entries_within(positions, bits).len(),
            Form::Dense { bytes, .. } => kernels::count_range(bytes, bits),
            Form::Full => bits.len(),
        }
    }

    pub(super) fn find(&self, value: bool, bits: Range<usize>) -> Option<usize> {
        let found = match &self.0 {
            Form::Absent => (!value).then_some(bits.start),
            Form::Sparse(positions) => {
                let within = &positions[entries_within(positions, bits.clone())];
                let mut set = within.iter().map(|&position| usize::from(position));
                if value {
                    set.next()
                } else {
                    bits.clone().find(|&position| set.next() != Some(position))
                }
            }
            Form::Dense { bytes, .. } => kernels::find_from(bytes, value, bits.start),
            Form::Full => value.then_some(bits.start),
        };
        found.filter(|&position| position < bits.end)
    }

    /// Makes the page dense, unshared and at least `len` bytes long, then runs `edit`, which is
    /// given the count and returns the new one.
    fn edit_dense(&mut self, len: usize, edit: impl FnOnce(u32, &mut [u8]) -> u32) {
        if let Form::Dense { ones, bytes } = &mut self.0 {
            let bytes = Arc::make_mut(bytes);
            if bytes.len() < len {
                let len = len.next_power_of_two();
                bytes.reserve_exact(len - bytes.len());
                bytes.resize(len, 0);
            }
            *ones = edit(*ones, bytes);
            return;
        }
        let mut bytes = vec![0; len.max(self.used_bytes()).next_power_of_two()];
        self.read_into_zeroed(0, &mut bytes);
        let ones = edit(self.ones() as u32, &mut bytes);
        let bytes = Arc::new(bytes);
        self.0 = Form::Dense { ones, bytes };
    }

    /// Changes form or frees spare room if a write calls for it. A dense page waits until it is
    /// twice as sparse as it need be, so that toggling one bit does not convert it back and forth.
    fn settle(&mut self) {
        let ones = self.ones();
        match &self.0 {
            _ if ones == 0 => self.0 = Form::Absent,
            _ if ones == PAGE_BITS => self.0 = Form::Full,
            Form::Sparse(_) if ones * SPARSE_BYTES_PER_BIT > self.used_bytes() => {
                self.edit_dense(0, |ones, _| ones);
            }
            Form::Sparse(positions) if ones * 4 < positions.capacity() => {
                self.0 = Form::Sparse(Arc::new(positions.to_vec()));
            }
            Form::Dense { bytes, .. } if ones * SPARSE_BYTES_PER_BIT * 2 < bytes.len() => {
                *self = Self::from_counted_bytes(bytes, ones);
            }
            _ => {}
        }
    }
}

fn byte_of(position: u16) -> usize {
    usize::from(position / 8)
}

fn mask_of(position: u16) -> u8 {
    0x80 >> (position % 8)
}

/// Where in the sorted `positions` those within `bits` are.
fn entries_within(positions: &[u16], bits: Range<usize>) -> Range<usize> {
    let rank = |bit| positions.partition_point(|&position| usize::from(position) < bit);
    rank(bits.start)..rank(bits.end)
}
