//! Each kernel, in the version that this processor selects, against a scalar loop.

use super::*;
use crate::structures::bitmap::kernels::{self, Block, Gate};

fn blocks<const N: usize>(seed: u64) -> [Block; N] {
    let mut blocks = [[0; PAGE_BYTES]; N];
    seeded(seed).fill_bytes(blocks.as_flattened_mut());
    blocks
}

#[test]
fn counts_and_positions_at_any_length_and_alignment() {
    let rng = &mut seeded(0);
    for len in (0..140).chain([511, 512, 513, 1031, PAGE_BYTES - 1, PAGE_BYTES]) {
        let skip = rng.random_range(0..64);
        let bytes = &texture(rng, skip + len)[skip..];
        let model = Model(bytes.to_vec());
        let base = (PAGE_BYTES - len) * 8;
        let set = (0..len * 8).filter(|&at| model.get(at));
        let set: Vec<_> = set.map(|at| (base + at) as u16).collect();
        assert_eq!(kernels::count_ones(bytes), set.len(), "{len} bytes");
        assert!(kernels::positions(bytes, base, set.len()) == set, "{len} bytes");
    }
}

#[test]
fn folds_through_every_gate() {
    let [start, a, b, c] = &blocks(0);
    for gate in [Gate::And, Gate::Or, Gate::Xor, Gate::AndNot, Gate::NotAnd] {
        let scalar = |result: u8, input: u8| match gate {
            Gate::And => result & input,
            Gate::Or => result | input,
            Gate::Xor => result ^ input,
            Gate::AndNot => result & !input,
            Gate::NotAnd => !result & input,
        };
        for inputs in [&[][..], &[a], &[a, b, c]] {
            let mut result = *start;
            kernels::fold(gate, &mut result, inputs);
            for at in 0..PAGE_BYTES {
                let expected = inputs.iter().map(|input| input[at]).fold(start[at], scalar);
                assert_eq!(result[at], expected, "{gate:?}, byte {at}");
            }
        }
    }
}

#[test]
fn tallies_carry_over_between_calls() {
    let [a, b, c] = &blocks(1);
    let mut once = [0; PAGE_BYTES];
    let mut twice = [0; PAGE_BYTES];
    kernels::tally(&mut once, &mut twice, &[a, b]);
    kernels::tally(&mut once, &mut twice, &[c]);
    for at in 0..PAGE_BYTES {
        let a = a[at];
        let b = b[at];
        let c = c[at];
        assert_eq!(once[at], a | b | c);
        assert_eq!(twice[at], (a & b) | (a & c) | (b & c));
    }
}
