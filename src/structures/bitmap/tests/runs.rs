//! Runs, ranges, listing and "at least", against a plain vector of bits.

use std::ops::Range;

use proptest::collection::vec;
use proptest::prelude::*;

use crate::structures::bitmap::{
    Bitmap, Formula, Operation, combine, combine_count, combine_offsets,
};

/// Ranges whose ends lie near the edges of words and pages.
fn range() -> impl Strategy<Value = Range<u64>> {
    let offset = || {
        (prop::sample::select(&[0_u64, 64, 65_500, 131_072, 196_500][..]), 0..130_u64)
            .prop_map(|(a, b)| a + b)
    };
    prop_oneof![
        (offset(), offset()).prop_map(|(a, b)| a.min(b)..a.max(b) + 1),
        (offset(), 1..9_u64).prop_map(|(a, n)| a..a + n)
    ]
}

fn filled(fills: &[(Range<u64>, bool)]) -> (Bitmap, Vec<bool>) {
    let mut bitmap = Bitmap::default();
    let mut model = Vec::new();
    for (bits, value) in fills {
        model.resize(model.len().max(bits.end.next_multiple_of(8) as usize), false);
        let part = &mut model[bits.start as usize..bits.end as usize];
        assert_eq!(
            bitmap.fill(bits.clone(), *value),
            part.iter().filter(|bit| *bit != value).count() as u64
        );
        part.fill(*value);
    }
    assert_eq!(bitmap.len() * 8, model.len() as u64);
    (bitmap, model)
}

fn bit(model: &[bool], offset: u64) -> bool {
    model.get(offset as usize) == Some(&true)
}

proptest! {
    #![proptest_config(crate::seeded_cases(150))]

    #[test]
    fn runs_and_last_bits_are_those_of_the_model(fills in vec((range(), any::<bool>()), 0..24), bits in range()) {
        let (bitmap, model) = filled(&fills);
        let mut longest = 0..0;
        let mut current = 0..0;
        for offset in bits.clone() {
            current = if !bit(&model, offset) { 0..0 } else if current.is_empty() { offset..offset + 1 } else { current.start..offset + 1 };
            if current.end - current.start > longest.end - longest.start {
                longest = current.clone();
            }
        }
        prop_assert_eq!(bitmap.longest_run(bits.clone()), longest);
        prop_assert_eq!(Some(bitmap.run_ending(bits.clone())).filter(|it| !it.is_empty()).unwrap_or(0..0), current);
        for value in [false, true] {
            let last = bits.clone().rfind(|&offset| model.get(offset as usize) == Some(&value));
            prop_assert_eq!(bitmap.find_last(value, bits.clone()), last);
        }
    }

    #[test]
    fn the_longest_run_in_noise_is_found(bytes in vec(any::<u8>(), 0..40)) {
        let bitmap = Bitmap::from_bytes(&bytes);
        let runs = (0..320).map(|start| start..(start..).find(|&it| !bitmap.get(it as u32)).unwrap());
        let longest = runs.rev().max_by_key(|run| run.end - run.start).unwrap();
        prop_assert_eq!(bitmap.longest_run(0..320), longest);
    }
}

proptest! {
    #![proptest_config(crate::seeded_cases(40))]

    #[test]
    fn at_least_counts_stores_and_lists_as_the_model_does(
        keys in vec(vec((range(), prop::bool::weighted(0.7)), 0..6), 1..11),
        least in 1..8_usize,
        bits in range(),
        limit in prop::sample::select(&[1, 70, usize::MAX][..]),
    ) {
        let (bitmaps, models): (Vec<_>, Vec<_>) = keys.iter().map(|fills| filled(fills)).unzip();
        let operands = Vec::from_iter(&bitmaps);
        let operation = Operation::AtLeast(least);
        let expected: Vec<u64> = (0..197_000).filter(|&at| models.iter().filter(|it| bit(it, at)).count() >= least).collect();
        prop_assert_eq!(combine_count(&Formula::flat(operation, operands.len()), &operands), expected.len() as u64);
        let stored = combine(&Formula::flat(operation, operands.len()), &operands);
        prop_assert!(combine_offsets(&Formula::flat(Operation::Or, 1), &[&stored], 0..u64::MAX, usize::MAX) == expected);
        let page: Vec<u64> = expected.into_iter().filter(|at| bits.contains(at)).take(limit).collect();
        prop_assert!(combine_offsets(&Formula::flat(operation, operands.len()), &operands, bits, limit) == page);
    }
}
