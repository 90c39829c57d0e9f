//! Seeded data, the same for every server.

use rand::seq::IndexedRandom;
use rand::{Rng, RngCore, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub fn random(seed: usize) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed as u64)
}

/// Orders of about 100 bytes. There are too many for compression to meet one twice.
pub fn orders() -> Vec<String> {
    let mut random = random(0);
    let order = |_| {
        let state = ["created", "paid", "shipped", "refunded"].choose(&mut random).unwrap();
        let order: u32 = random.random();
        let user: u32 = random.random_range(0..10_000_000);
        let sku = random.random_range(0..1 << 24);
        let cents = random.random_range(100..100_000);
        let count = random.random_range(1..10);
        format!(
            r#"{{"order":"{order:08x}","user":{user},"state":"{state}","sku":"SKU-{sku:06X}","count":{count},"total_cents":{cents}}}"#
        )
    };
    (0..1 << 16).map(order).collect()
}

pub fn bytes(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    random(seed).fill_bytes(&mut bytes);
    bytes
}

#[derive(Clone, Copy)]
pub struct Point {
    pub longitude: f64,
    pub latitude: f64,
}

/// A point in one square degree, at least `margin` from its edges.
pub fn point(random: &mut impl Rng, margin: f64) -> Point {
    let mut part = || random.random_range(margin..1.0 - margin);
    Point { longitude: 116.0 + part(), latitude: 39.0 + part() }
}
