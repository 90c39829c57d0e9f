use super::*;
use crate::structures::bitmap::Overflow::{self, *};
use crate::structures::bitmap::{FieldType, MAX_BYTES};

fn field(signed: bool, bits: u32) -> FieldType {
    FieldType::new(signed, bits).unwrap()
}

/// A field of the model, read and written a bit at a time.
struct Slot {
    offset: usize,
    bits: usize,
    min: i128,
    max: i128,
}

impl Slot {
    fn new(signed: bool, bits: usize, offset: usize) -> Self {
        let min = if signed { -(1 << (bits - 1)) } else { 0 };
        let max = min + (1 << bits) - 1;
        Self { offset, bits, min, max }
    }

    fn wrap(&self, value: i128) -> i64 {
        ((value - self.min).rem_euclid(1 << self.bits) + self.min) as i64
    }

    fn get(&self, model: &Model) -> i64 {
        let bits = (0..self.bits).map(|bit| model.get(self.offset + bit));
        self.wrap(bits.fold(0, |value, bit| value * 2 + i128::from(bit)))
    }

    fn store(&self, model: &mut Model, value: i128, overflow: Overflow) -> Option<i64> {
        model.grow((self.offset + self.bits).div_ceil(8));
        let value = match overflow {
            Fail if value < self.min || value > self.max => return None,
            Saturate => value.clamp(self.min, self.max) as i64,
            _ => self.wrap(value),
        };
        for bit in 0..self.bits {
            model.set(self.offset + self.bits - 1 - bit, value >> bit & 1 == 1);
        }
        Some(value)
    }
}

#[test]
fn every_type_and_overflow_mode_matches_the_model() {
    let rng = &mut seeded(0);
    let types = (1..=64).map(|bits| (true, bits));
    for (signed, bits) in types.chain((1..=63).map(|bits| (false, bits))) {
        let field = field(signed, bits);
        let (mut bitmap, mut model) = <(Bitmap, Model)>::default();
        for overflow in [Fail, Wrap, Saturate].repeat(30) {
            let at = rng.random_range(0..80) + *[0, PAGE_BITS - 70].choose(rng).unwrap();
            let slot = Slot::new(signed, bits as usize, at);
            let old = slot.get(&model);
            let any = rng.random::<i64>() >> rng.random_range(0..64);
            let min = slot.min as i64;
            let max = slot.max as i64;
            let to_min = min.wrapping_sub(old);
            let to_max = max.wrapping_sub(old);
            let edges = [any, 0, min, max, to_min, to_max, i64::MAX];
            let value = edges.choose(rng).unwrap();
            let value = value.wrapping_add(rng.random_range(-1..=1));
            let context = format!("{field:?} at {at} holding {old}, {overflow:?} {value}");

            // SET takes these as too large; they have a test of their own.
            let misread = value < 0 && (!signed || (bits < 64 && value < max - i64::MAX));
            if misread || rng.random() {
                let sum = i128::from(old) + i128::from(value);
                let new = bitmap.increment_field(field, at as u64, value, overflow);
                assert_eq!(new, slot.store(&mut model, sum, overflow), "{context}");
            } else {
                let stored = slot.store(&mut model, value.into(), overflow);
                let previous = bitmap.set_field(field, at as u64, value, overflow);
                assert_eq!(previous, stored.and(Some(old)), "{context}");
            }
            let now = bitmap.get_field(field, at as u64);
            assert_eq!(now, slot.get(&model), "{context}");
            assert!(bitmap.read_bytes(EVERYTHING) == model.0, "{context}");
        }
        assert_holds(&bitmap, &model.0, &format!("{field:?}"));
    }
}

#[test]
fn set_saturates_some_negative_values_upwards_as_redis_does() {
    for (field, value, stored) in [
        (field(false, 8), -1, 255),
        (field(true, 8), i64::MIN, 127),
        (field(true, 8), i64::MIN + 127, 127),
        (field(true, 8), i64::MIN + 128, -128),
        (field(true, 64), i64::MIN, i64::MIN),
    ] {
        let mut bitmap = Bitmap::default();
        assert_eq!(bitmap.set_field(field, 0, value, Saturate), Some(0));
        assert_eq!(bitmap.get_field(field, 0), stored, "{field:?} {value}");
    }
}

#[test]
fn a_refused_write_still_grows_the_string() {
    let mut bitmap = Bitmap::default();
    assert_eq!(bitmap.increment_field(field(false, 4), 20, 99, Fail), None);
    assert_holds(&bitmap, &[0; 3], "refused");
}

#[test]
fn widths_that_do_not_fit_an_i64_are_refused() {
    for (signed, bits) in [(true, 0), (false, 0), (true, 65), (false, 64)] {
        assert_eq!(FieldType::new(signed, bits), None);
    }
}

#[test]
fn a_field_is_cut_off_at_the_greatest_length() {
    let mut bitmap = Bitmap::default();
    for at in [u32::MAX.into(), u64::MAX] {
        assert_eq!(bitmap.set_field(field(true, 64), at, -1, Wrap), Some(0));
        assert_eq!((bitmap.len(), bitmap.count(EVERYTHING)), (MAX_BYTES, 1));
    }
}
