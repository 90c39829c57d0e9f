//! Standard geohashes, whose latitudes reach the poles, unlike those of scores.

use std::fmt::{self, Write};

use super::point::{Point, gather_even_bits};

const ALPHABET: &[u8; 32] = b"0123456789bcdefghjkmnpqrstuvwxyz";
const CHARACTER_BITS: u32 = 5;
const HASH_BITS: u32 = 52;

/// Those of one length are ordered as their text is.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Geohash {
    bits: u64,
    characters: u32,
}

impl Point {
    /// Redis pads its ten characters with a zero.
    pub fn geohash(self) -> String {
        format!("{}0", Geohash::of(self, Geohash::CHARACTERS_MAX))
    }
}

impl Geohash {
    pub const CHARACTERS_MAX: u32 = HASH_BITS / CHARACTER_BITS;

    /// As in Redis, longitude 180 is in the first column.
    pub fn of(point: Point, characters: u32) -> Self {
        let hash = point.hash(90.0) % (1 << HASH_BITS);
        Self { bits: hash >> (HASH_BITS - characters * CHARACTER_BITS), characters }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let characters = u32::try_from(text.len()).ok().filter(|&it| it <= Self::CHARACTERS_MAX)?;
        let bits = text.bytes().try_fold(0, |bits, character| {
            Some(bits << CHARACTER_BITS | ALPHABET.iter().position(|&it| it == character)? as u64)
        })?;
        Some(Self { bits, characters })
    }

    pub fn center(self) -> Point {
        let free_bits = HASH_BITS - self.characters * CHARACTER_BITS;
        let first = self.bits << free_bits;
        let last = first | ((1 << free_bits) - 1);
        let middle = |shift: u32, limit: f64| {
            let steps = gather_even_bits(first >> shift) + gather_even_bits(last >> shift) + 1;
            f64::from(steps) / f64::from(1 << (HASH_BITS / 2)) * limit - limit
        };
        Point { longitude: middle(1, 180.0), latitude: middle(0, 90.0) }
    }
}

impl fmt::Display for Geohash {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (0..self.characters).rev().try_for_each(|place| {
            let digit = (self.bits >> (place * CHARACTER_BITS)) as usize % ALPHABET.len();
            formatter.write_char(ALPHABET[digit].into())
        })
    }
}
