use std::ops::Range;

use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use super::*;

fn users(ids: Range<u32>) -> Sketch {
    let mut sketch = Sketch::default();
    add_users(&mut sketch, ids);
    sketch
}

fn add_users(sketch: &mut Sketch, ids: Range<u32>) -> bool {
    let names: Vec<_> = ids.map(|id| format!("user:{id}")).collect();
    sketch.add(names.iter().map(String::as_bytes))
}

fn image(encoding: u8, body: &[u8]) -> Vec<u8> {
    [b"HYLL", &[encoding][..], &[0; 10], &[CACHE_STALE], body].concat()
}

fn empty_dense() -> Sketch {
    Sketch::from_bytes(&image(DENSE, &[0; dense::BYTES])).unwrap()
}

/// The registers in order, read without the vector kernels.
fn ranks(sketch: &Sketch) -> Vec<u8> {
    match sketch.body() {
        Body::Sparse(body) => {
            sparse::runs(body).flat_map(|run| std::iter::repeat_n(run.rank, run.len)).collect()
        }
        Body::Dense([_, packed @ ..]) => (0..REGISTERS)
            .map(|index| {
                let at = index * 6 / 8;
                let shift = index * 6 % 8;
                let pair = [packed[at], packed.get(at + 1).copied().unwrap_or(0)];
                (u16::from_le_bytes(pair) >> shift) as u8 & 63
            })
            .collect(),
    }
}

/// The length, the 64-bit FNV-1a hash of the bytes, and the count.
fn fingerprint(sketch: &Sketch) -> (usize, u64, u64) {
    let bytes = sketch.as_bytes();
    let hash = bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    (bytes.len(), hash, sketch.count())
}

// The bytes and fingerprints in the next four tests are Redis 8.8.0's, from GET and then PFCOUNT.

#[test]
fn small_sketches_have_the_bytes_that_redis_gives_them() {
    let mut sketch = Sketch::default();
    assert_eq!(sketch.as_bytes(), b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\x80\x7f\xff");
    assert_eq!(sketch.count(), 0);
    sketch.add(["red", "green", "blue"].map(str::as_bytes));
    let body = b"\x61\xed\x80\x47\xd4\x80\x43\xf9\x80\x52\x3f";
    assert_eq!(sketch.as_bytes(), image(SPARSE, body));
    assert_eq!(sketch.count(), 3);
}

#[test]
fn elements_of_every_length_hash_as_in_redis() {
    let bytes: Vec<u8> = (200..225).collect();
    let mut sketch = Sketch::default();
    sketch.add((0..=bytes.len()).map(|len| &bytes[..len]));
    assert_eq!(fingerprint(&sketch), (92, 0xcf22_4e98_cfc0_f41d, 26));
}

#[test]
fn a_sketch_grows_and_turns_dense_as_in_redis() {
    let mut sketch = Sketch::default();
    let mut added = 0;
    for (total, expected) in [
        (1, (21, 0xcc0b_b316_1d58_48d5, 1)),
        (100, (283, 0xcf07_5f3f_ddd9_5c50, 100)),
        (1_000, (1_910, 0x0d40_b30f_2a4b_a1dd, 1_007)),
        (1_659, (3_000, 0x0c4a_0c59_b4ed_3fc8, 1_675)),
        (1_660, (12_304, 0x6e7b_d73f_311c_c853, 1_676)),
        (10_000, (12_304, 0xaa61_b90e_139f_e734, 10_089)),
        (200_000, (12_304, 0xeb1b_23ab_5503_a441, 201_934)),
    ] {
        assert!(add_users(&mut sketch, added..total));
        assert_eq!(fingerprint(&sketch), expected, "{total} users");
        added = total;
    }
}

#[test]
fn merges_give_the_bytes_that_redis_gives() {
    for (into, from, expected) in [
        (0..500, 300..900, (1_736, 0x3990_90e3_dda4_eb00, 905)),
        (0..1200, 1200..2400, (12_304, 0x6af2_635c_9574_b5b3, 2_412)),
        (0..100, 50..9000, (12_304, 0x3803_26b7_6a4c_e56d, 9_079)),
    ] {
        let mut into = users(into);
        let from = users(from);
        assert_eq!(union_count(&[&into, &from]), expected.2);
        into.merge(&[&from]);
        assert_eq!(fingerprint(&into), expected);
    }
}

#[test]
fn sparse_and_dense_hold_the_same_registers_and_count() {
    let mut sparse = Sketch::default();
    let mut dense = empty_dense();
    for start in (0..2000).step_by(100) {
        for ids in [start..start + 100, start..start + 10] {
            let changed = add_users(&mut sparse, ids.clone());
            assert_eq!(changed, add_users(&mut dense, ids));
        }
        assert!(ranks(&sparse) == ranks(&dense), "from {start}");
        assert_eq!(sparse.count(), dense.count(), "from {start}");
    }
    assert!(sparse.as_bytes() == dense.as_bytes());
}

#[test]
fn a_batch_leaves_the_same_bytes_as_single_writes() {
    for seed in 0..8 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        // Crowded, so that runs are split and joined around the batch's bookmarks.
        let first = [0, REGISTERS - 400][seed as usize % 2];
        let observations: Vec<_> = (0..1200)
            .map(|_| Observation {
                index: first + rng.random_range(0..400),
                rank: rng.random_range(1..4),
            })
            .collect();
        let (mut batched, mut single) = <(Sketch, Sketch)>::default();
        let mut expected = vec![0; REGISTERS];
        rises(&mut batched, observations.iter().copied());
        for Observation { index, rank } in observations {
            let changed = rises(&mut single, [Observation { index, rank }].into_iter());
            assert_eq!(changed, rank > expected[index], "seed {seed}");
            expected[index] = rank.max(expected[index]);
        }
        assert!(ranks(&batched) == expected, "seed {seed}");
        assert_eq!(batched.as_bytes(), single.as_bytes(), "seed {seed}");
    }
}

#[test]
fn a_rank_above_32_turns_a_sketch_dense() {
    let mut sketch = Sketch::default();
    for rank in [32, 33] {
        assert!(rises(&mut sketch, [Observation { index: 7, rank }].into_iter()));
        assert_eq!(ranks(&sketch)[7], rank);
        assert_eq!(sketch.is_dense(), rank == 33);
    }
}

#[test]
fn vector_merges_equal_the_scalar_maximum() {
    let rng = &mut ChaCha8Rng::seed_from_u64(0);
    let mut sources = vec![users(0..300)];
    let mut expected = ranks(&sources[0]);
    for _ in 0..9 {
        let mut body = [0; dense::BYTES];
        rng.fill_bytes(&mut body);
        let source = Sketch::from_bytes(&image(DENSE, &body)).unwrap();
        for (highest, rank) in expected.iter_mut().zip(ranks(&source)) {
            *highest = rank.max(*highest);
        }
        sources.push(source);

        let mut merged = Sketch::default();
        merged.merge(&sources.iter().collect::<Vec<_>>());
        assert!(ranks(&merged) == expected, "{} sources", sources.len());
    }
}

#[test]
fn a_cached_count_is_believed_until_a_register_changes() {
    let mut bytes = users(0..3).as_bytes().to_vec();
    bytes[CACHE_AT..HEADER_BYTES].copy_from_slice(&77u64.to_le_bytes());
    let mut sketch = Sketch::from_bytes(&bytes).unwrap();
    assert!(!add_users(&mut sketch, 0..3));
    assert_eq!(sketch.count(), 77);
    assert_eq!(union_count(&[&sketch]), 3);
    assert!(add_users(&mut sketch, 3..4));
    assert_eq!(sketch.count(), 4);
}

#[test]
fn neither_counting_nor_writing_to_a_clone_changes_the_bytes() {
    for sketch in [users(0..10), empty_dense()] {
        let bytes = sketch.as_bytes().to_vec();
        let count = sketch.count();
        let mut added = sketch.clone();
        let mut merged = sketch.clone();
        add_users(&mut added, 10..20);
        merged.merge(&[&users(10..20)]);
        assert_eq!((added.count(), merged.count()), (count + 10, count + 10));
        assert!(sketch.as_bytes() == bytes);
    }
}

#[test]
fn other_strings_are_told_apart_from_damaged_sketches() {
    use InvalidSketch::{Corrupt, NotASketch};
    for (bytes, error) in [
        (b"HYLL".to_vec(), NotASketch),
        (b"a string as long as a header".to_vec(), NotASketch),
        (image(2, &sparse::EMPTY), NotASketch),
        (image(DENSE, &[0; dense::BYTES - 1]), NotASketch),
        (image(DENSE, &[0; dense::BYTES + 1]), NotASketch),
        (image(SPARSE, &[]), Corrupt),
        (image(SPARSE, &[0x7f]), Corrupt),
        (image(SPARSE, &[0x7f, 0xfe]), Corrupt),
        (image(SPARSE, &[0x7f, 0xff, 0]), Corrupt),
    ] {
        assert_eq!(Sketch::from_bytes(&bytes).err(), Some(error));
    }
}

/// Puts a sketch through every operation.
fn exercise(mut sketch: Sketch) {
    assert!(i64::try_from(sketch.count()).is_ok());
    let mut other = users(0..5);
    other.merge(&[&sketch]);
    add_users(&mut sketch, 0..5);
    assert_eq!(union_count(&[&sketch]), other.count());
    for sketch in [sketch, other] {
        assert!(Sketch::from_bytes(sketch.as_bytes()).is_ok());
    }
}

#[test]
fn extreme_sketches_are_usable() {
    let longest = image(SPARSE, &[0x40, 0].repeat(REGISTERS));
    assert_eq!(longest.len(), MAX_BYTES);
    for bytes in [
        longest,
        image(SPARSE, &[0xff; REGISTERS / 4]),
        // As long as a dense one.
        image(SPARSE, &[0x80, 0x00, 0x81].repeat(REGISTERS / 4)),
        image(DENSE, &[0xff; dense::BYTES]),
        image(DENSE, &dense::pack([51, 51, 51, 50]).repeat(dense::GROUPS)),
    ] {
        exercise(Sketch::from_bytes(&bytes).unwrap());
    }
}

#[test]
fn arbitrary_bytes_never_panic() {
    let rng = &mut ChaCha8Rng::seed_from_u64(0);
    let originals = [users(0..0), users(0..40), users(0..3000)];
    let mut accepted = 0;
    for _ in 0..400 {
        let mut bytes = originals.choose(rng).unwrap().as_bytes().to_vec();
        let at = rng.random_range(0..bytes.len());
        match rng.random_range(0..5) {
            0 => bytes.truncate(at),
            1 => bytes.insert(at, rng.random()),
            2 => bytes[at] ^= 1 << rng.random_range(0..8),
            3 => bytes[at..].reverse(),
            _ => rng.fill_bytes(&mut bytes[at..]),
        }
        if let Ok(sketch) = Sketch::from_bytes(&bytes) {
            exercise(sketch);
            accepted += 1;
        }
    }
    assert!((50..350).contains(&accepted), "{accepted}");
}

#[test]
fn the_standard_error_is_about_0_81_percent() {
    const SEEDS: u32 = 100;
    // The error is smaller while many registers are still zero.
    const ELEMENTS: usize = 6 * REGISTERS;

    let mut elements = vec![[0; 8]; ELEMENTS];
    let mut sum = 0.0;
    let mut squares = 0.0;
    for seed in 0..SEEDS {
        ChaCha8Rng::seed_from_u64(seed.into()).fill_bytes(elements.as_flattened_mut());
        let mut sketch = empty_dense();
        sketch.add(elements.iter().map(|element| &element[..]));
        let percent = (sketch.count() as f64 / ELEMENTS as f64 - 1.0) * 100.0;
        sum += percent;
        squares += percent * percent;
    }
    // A hundred samples measure the error to within 0.06 and the bias to within 0.08.
    let error = libm::sqrt(squares / f64::from(SEEDS));
    let bias = sum / f64::from(SEEDS);
    assert!((0.63..0.93).contains(&error), "standard error {error}%");
    assert!(bias.abs() < 0.25, "bias {bias}%");
}

#[test]
fn a_union_that_is_shared_among_threads_counts_every_sketch() {
    let mut whole = Sketch::default();
    let mut parts = vec![Sketch::default(); 450];
    for number in 0..5000_usize {
        whole.add([&number.to_le_bytes()[..]]);
        parts[number % 450].add([&number.to_le_bytes()[..]]);
    }
    assert_eq!(union_count(&Vec::from_iter(&parts)), whole.count());
}

fn rises(sketch: &mut Sketch, observations: impl Iterator<Item = Observation>) -> bool {
    let mut has_risen = false;
    sketch.observe(observations, |_| has_risen = true);
    has_risen
}
