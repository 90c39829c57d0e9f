//! BITFIELD: integers of any width at any bit offset, most significant bit first.

use super::Bitmap;

/// A field's width and signedness. Every value of one fits an `i64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FieldType {
    signed: bool,
    bits: u32,
}

/// What a write does with a value that its field cannot hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    /// Keeps the low bits.
    Wrap,
    /// Stores the field's least or greatest value.
    Saturate,
    /// Leaves the field as it was.
    Fail,
}

impl FieldType {
    /// `None` outside i1 to i64 and u1 to u63.
    pub fn new(signed: bool, bits: u32) -> Option<Self> {
        let widest = if signed { 64 } else { 63 };
        (1..=widest).contains(&bits).then_some(Self { signed, bits })
    }

    pub fn bits(self) -> u32 {
        self.bits
    }

    pub fn is_signed(self) -> bool {
        self.signed
    }

    fn max(self) -> i64 {
        ((1u64 << (self.bits - u32::from(self.signed))) - 1) as i64
    }

    fn min(self) -> i64 {
        if self.signed { !self.max() } else { 0 }
    }

    /// The value that the low bits of `raw` stand for.
    fn wrap(self, raw: u64) -> i64 {
        let spare = 64 - self.bits;
        if self.signed { (raw << spare) as i64 >> spare } else { (raw << spare >> spare) as i64 }
    }

    fn fit(self, value: i128, overflow: Overflow) -> Option<i64> {
        let nearest = value.clamp(self.min().into(), self.max().into());
        match overflow {
            Overflow::Wrap => Some(self.wrap(value as u64)),
            Overflow::Saturate => Some(nearest as i64),
            Overflow::Fail => (nearest == value).then_some(nearest as i64),
        }
    }

    /// Redis takes some negative arguments of SET as too large rather than too small: all of them
    /// for an unsigned field, and for a narrow signed one those more than `i64::MAX` below its
    /// greatest value. Reading them as unsigned does the same, and keeps their low bits.
    fn set_argument(self, value: i64) -> i128 {
        let far_below = self.bits < 64 && self.max().checked_sub(value).is_none();
        if !self.signed || far_below { (value as u64).into() } else { value.into() }
    }
}

/// The nine bytes or fewer that a field overlaps, at the top of one big-endian integer.
struct Window {
    field: FieldType,
    bit_offset: u64,
    contents: u128,
}

impl Window {
    fn read(bitmap: &Bitmap, field: FieldType, bit_offset: u64) -> Self {
        let mut window = Self { field, bit_offset, contents: 0 };
        let mut bytes = [0; 16];
        bitmap.read_into_zeroed(bit_offset / 8, &mut bytes[..window.len()]);
        window.contents = u128::from_be_bytes(bytes);
        window
    }

    fn field_end(&self) -> u32 {
        (self.bit_offset % 8) as u32 + self.field.bits
    }

    fn len(&self) -> usize {
        self.field_end().div_ceil(8) as usize
    }

    fn value(&self) -> i64 {
        let raw = self.contents >> (128 - self.field_end());
        self.field.wrap(raw as u64)
    }

    /// Stores `value` if there is one. The string grows to hold the field either way.
    fn write(&self, bitmap: &mut Bitmap, value: Option<i64>) {
        bitmap.grow(self.bit_offset / 8 + self.len() as u64);
        let Some(value) = value.filter(|&value| value != self.value()) else {
            return;
        };
        let shift = 128 - self.field_end();
        let mask = ((1u128 << self.field.bits) - 1) << shift;
        let contents = (self.contents & !mask) | ((value as u128) << shift & mask);
        bitmap.write_bytes(self.bit_offset / 8, &contents.to_be_bytes()[..self.len()]);
    }
}

impl Bitmap {
    /// Bits past the end of the string read as zeros.
    pub fn get_field(&self, field: FieldType, bit_offset: u64) -> i64 {
        Window::read(self, field, bit_offset).value()
    }

    /// Returns the old value, or `None` if [`Overflow::Fail`] refused the new one. The string grows
    /// to hold the field even then.
    pub fn set_field(
        &mut self,
        field: FieldType,
        bit_offset: u64,
        value: i64,
        overflow: Overflow,
    ) -> Option<i64> {
        let window = Window::read(self, field, bit_offset);
        let new = field.fit(field.set_argument(value), overflow);
        window.write(self, new);
        new.map(|_| window.value())
    }

    /// Returns the new value, or `None` if [`Overflow::Fail`] refused it. The string grows to hold
    /// the field even then.
    pub fn increment_field(
        &mut self,
        field: FieldType,
        bit_offset: u64,
        increment: i64,
        overflow: Overflow,
    ) -> Option<i64> {
        let window = Window::read(self, field, bit_offset);
        let new = field.fit(i128::from(window.value()) + i128::from(increment), overflow);
        window.write(self, new);
        new
    }
}
