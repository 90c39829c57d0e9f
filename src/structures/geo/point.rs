//! Positions on a sphere, and the geohashes that stand for them.
//!
//! Each coordinate's range is cut into 2^26 steps. A hash interleaves the two step numbers,
//! longitude in the odd bits and latitude in the even ones, so hashes that share their high bits
//! share a rectangle. A coordinate exactly at its upper limit is step 2^26, which takes the hash
//! to 54 bits. The arithmetic keeps the order of operations that yields Redis's roundings.

use libm::{asin, cos, sin};

pub const LONGITUDE_LIMIT: f64 = 180.0;

/// Where the Web Mercator map ends.
pub const LATITUDE_LIMIT: f64 = 85.051_128_78;

/// The radius that Redis measures with.
pub(super) const EARTH_RADIUS_M: f64 = 6_372_797.560_856;

const STEPS: f64 = (1u64 << 26) as f64;

/// A position in degrees.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub longitude: f64,
    pub latitude: f64,
}

impl Point {
    /// The score of a position within the limits.
    pub fn score(self) -> f64 {
        self.hash(LATITUDE_LIMIT) as f64
    }

    /// The middle of the cell that `score` names. Every score has a position within the limits.
    pub fn from_score(score: f64) -> Point {
        Point::from_hash(score_to_hash(score))
    }

    /// The great-circle distance, by the haversine formula.
    pub fn distance_m(self, other: Point) -> f64 {
        let across = sin((other.longitude.to_radians() - self.longitude.to_radians()) / 2.0);
        if across == 0.0 {
            return meridian_distance_m(self.latitude, other.latitude);
        }
        let from = self.latitude.to_radians();
        let to = other.latitude.to_radians();
        let along = sin((to - from) / 2.0);
        let haversine = along * along + cos(from) * cos(to) * across * across;
        // Between antipodes rounding can pass 1, where there is no arcsine.
        2.0 * EARTH_RADIUS_M * asin(haversine.min(1.0).sqrt())
    }

    pub(super) fn from_hash(hash: u64) -> Point {
        Point {
            longitude: middle_of_step(gather_even_bits(hash >> 1), LONGITUDE_LIMIT),
            latitude: middle_of_step(gather_even_bits(hash), LATITUDE_LIMIT),
        }
    }

    pub(super) fn hash(self, latitude_limit: f64) -> u64 {
        let column = spread_to_even_bits(step_of(self.longitude, LONGITUDE_LIMIT));
        let row = spread_to_even_bits(step_of(self.latitude, latitude_limit));
        (column << 1) | row
    }
}

/// The distance between two latitudes, going due north or south.
pub(super) fn meridian_distance_m(from: f64, to: f64) -> f64 {
    EARTH_RADIUS_M * (to.to_radians() - from.to_radians()).abs()
}

/// Scores that no position has are read as Redis on x86-64 reads them: a negative one wraps
/// around, and one too large for 64 bits is zero.
fn score_to_hash(score: f64) -> u64 {
    if score < 0.0 {
        (score as i64).cast_unsigned()
    } else if score < u64::MAX as f64 {
        score as u64
    } else {
        0
    }
}

fn step_of(degrees: f64, limit: f64) -> u32 {
    ((degrees + limit) / (2.0 * limit) * STEPS) as u32
}

fn middle_of_step(step: u32, limit: f64) -> f64 {
    let edge = |step: f64| step / STEPS * (2.0 * limit) - limit;
    let step = f64::from(step);
    ((edge(step) + edge(step + 1.0)) / 2.0).min(limit)
}

/// Mask `n` keeps alternate runs of `2^n` bits.
const RUN_MASKS: [u64; 6] = [
    0x5555_5555_5555_5555,
    0x3333_3333_3333_3333,
    0x0f0f_0f0f_0f0f_0f0f,
    0x00ff_00ff_00ff_00ff,
    0x0000_ffff_0000_ffff,
    0x0000_0000_ffff_ffff,
];

fn spread_to_even_bits(value: u32) -> u64 {
    let widen = |bits: u64, n: usize| (bits | (bits << (1 << n))) & RUN_MASKS[n];
    (0..5).rev().fold(u64::from(value), widen)
}

pub(super) fn gather_even_bits(bits: u64) -> u32 {
    let narrow = |bits: u64, n: usize| (bits | (bits >> (1 << n))) & RUN_MASKS[n + 1];
    (0..5).fold(bits & RUN_MASKS[0], narrow) as u32
}
