use super::*;
use crate::structures::bitmap::Operation::{self, *};
use crate::structures::bitmap::{Formula, MAX_BYTES, combine, combine_count};

const OPERATIONS: [Operation; 8] = [And, Or, Xor, Not, Diff, Diff1, AndOr, One];

/// The result of each of `OPERATIONS`, a byte at a time.
fn expected(operands: &[Vec<u8>]) -> [Vec<u8>; 8] {
    let len = operands.iter().map(Vec::len).max().unwrap();
    let mut results = [(); 8].map(|()| vec![0; len]);
    for at in 0..len {
        let byte = |operand: &Vec<u8>| if at < operand.len() { operand[at] } else { 0 };
        let first = byte(&operands[0]);
        let mut all = first;
        let mut odd = first;
        let mut others = 0;
        let mut repeated = 0;
        for operand in &operands[1..] {
            let byte = byte(operand);
            all &= byte;
            odd ^= byte;
            repeated |= byte & (first | others);
            others |= byte;
        }
        results[0][at] = all;
        results[1][at] = first | others;
        results[2][at] = odd;
        results[3][at] = !first;
        results[4][at] = first & !others;
        results[5][at] = !first & others;
        results[6][at] = first & others;
        results[7][at] = odd & !repeated;
    }
    results
}

fn check(strings: &[Vec<u8>], context: &str) {
    let bitmaps: Vec<_> = strings.iter().map(|s| Bitmap::from_bytes(s)).collect();
    let operands: Vec<_> = bitmaps.iter().collect();
    for (operation, bytes) in OPERATIONS.into_iter().zip(expected(strings)) {
        let context = format!("{operation:?}, {context}");
        let formula = Formula::flat(operation, operands.len());
        let mut result = combine(&formula, &operands);
        assert_holds(&result, &bytes, &context);
        let count = combine_count(&formula, &operands);
        assert_eq!(count, result.count(EVERYTHING), "{context}");
        assert_eq!(result.take_dirty().len(), result.page_count(), "{context}");
    }
}

#[test]
fn every_operation_matches_the_model() {
    for seed in 0..80 {
        let rng = &mut seeded(seed);
        let strings: Vec<_> = (0..rng.random_range(1..5))
            .map(|_| {
                let mut bytes = texture(rng, PAGE_BYTES);
                bytes.extend(texture(rng, 40));
                if rng.random_ratio(1, 4) {
                    bytes.truncate(offset(rng) / 16);
                }
                bytes
            })
            .collect();
        check(&strings, &format!("seed {seed}"));
    }
}

#[test]
fn more_operands_than_one_pass_reads() {
    let rng = &mut seeded(0);
    for operands in [8, 9, 17] {
        // Each has a part to itself, so that leaving any one out changes the results.
        for background in [0, 0xff] {
            let mut strings = vec![vec![background; PAGE_BYTES]; operands];
            for (index, string) in strings.iter_mut().enumerate() {
                rng.fill_bytes(&mut string[index * 400..][..500]);
                string[PAGE_BYTES - 1] = 1;
            }
            check(&strings, &format!("{operands} operands"));
        }
    }
}

#[test]
fn a_missing_first_operand_keeps_its_place() {
    check(&[vec![], vec![0xcc], vec![0x0f, 0x01]], "missing first");
    check(&[vec![], vec![]], "all missing");
    for operation in OPERATIONS {
        assert!(combine(&Formula::flat(operation, 0), &[]).is_empty());
    }
}

#[test]
fn work_shared_between_threads_covers_every_page_once() {
    let bit = |page: u32, position: u32| page * PAGE_BITS as u32 + position;
    let (mut a, mut b) = <(Bitmap, Bitmap)>::default();
    for page in 0..2001 {
        a.set(bit(page, page), true);
        a.set(bit(page, 9000), true);
        b.set(bit(page, 9000), true);
    }
    let result = combine(&Formula::flat(Xor, 2), &[&a, &b]);
    assert!((0..2001).all(|page| result.get(bit(page, page))));
    assert_eq!(result.count(EVERYTHING), 2001);
    assert_eq!(combine_count(&Formula::flat(Or, 2), &[&a, &b]), 4002);
}

#[test]
fn the_longest_string_is_inverted_without_being_expanded() {
    let mut top = Bitmap::default();
    top.set(u32::MAX, true);
    let inverse = combine(&Formula::flat(Not, 1), &[&top]);
    assert_eq!(inverse.len(), MAX_BYTES);
    assert_eq!(inverse.count(EVERYTHING), u64::from(u32::MAX));
    assert_eq!(inverse.find(false, EVERYTHING), Some(u32::MAX.into()));
    assert!(inverse.heap_bytes() < 4 << 20);
}
