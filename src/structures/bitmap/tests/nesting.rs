use super::*;
use crate::structures::bitmap::Operation::{self, *};
use crate::structures::bitmap::{Formula, MAX_BYTES, Term};
use crate::structures::bitmap::{combine, combine_bytes, combine_count, combine_offsets};

/// One byte of a result, from that of each operand.
fn combined_byte(operation: Operation, bytes: &[u8]) -> u8 {
    let others = bytes[1..].iter().fold(0, |any, byte| any | byte);
    let with_count = |is_wanted: &dyn Fn(usize) -> bool| {
        let count = |bit: u8| bytes.iter().filter(|&byte| byte >> bit & 1 == 1).count();
        (0..8).filter(|&bit| is_wanted(count(bit))).map(|bit| 1 << bit).sum()
    };
    match operation {
        And => bytes.iter().fold(0xff, |all, byte| all & byte),
        Or => bytes[0] | others,
        Xor => bytes.iter().fold(0, |odd, byte| odd ^ byte),
        Not => !bytes[0],
        Diff => bytes[0] & !others,
        Diff1 => !bytes[0] & others,
        AndOr => bytes[0] & others,
        One => with_count(&|count| count == 1),
        AtLeast(least) => with_count(&|count| count >= least),
    }
}

/// A random formula, and the string that BITOPs through scratch keys would give. The strings that
/// it names are added to `named`.
fn formula(
    rng: &mut impl Rng,
    depth: u32,
    strings: &[Vec<u8>],
    named: &mut Vec<Bitmap>,
) -> (Formula, Vec<u8>) {
    let operations = [And, Or, Xor, Not, Not, Not, Diff, Diff1, AndOr, One, AtLeast(2)];
    let operation = *operations.choose(rng).unwrap();
    let mut terms = Vec::new();
    let mut operands = Vec::new();
    for _ in 0..if operation == Not { 1 } else { rng.random_range(2..4) } {
        if depth > 1 && rng.random() {
            let (nested, bytes) = formula(rng, depth - 1, strings, named);
            terms.push(Term::Nested(nested));
            operands.push(bytes);
        } else {
            let bytes = strings.choose(rng).unwrap();
            named.push(Bitmap::from_bytes(bytes));
            terms.push(Term::Bitmap);
            operands.push(bytes.clone());
        }
    }
    let mut column = vec![0; operands.len()];
    let byte = |at: usize| {
        for (byte, operand) in column.iter_mut().zip(&operands) {
            *byte = if at < operand.len() { operand[at] } else { 0 };
        }
        combined_byte(operation, &column)
    };
    let len = operands.iter().map(Vec::len).max().unwrap();
    (Formula { operation, terms }, (0..len).map(byte).collect())
}

#[test]
fn a_nested_formula_gives_what_scratch_keys_would() {
    for seed in 0..120 {
        let rng = &mut seeded(seed);
        let string = |_| {
            let mut bytes = [PAGE_BYTES, PAGE_BYTES, 40].map(|len| texture(rng, len)).concat();
            bytes.truncate(offset(rng) / 8);
            bytes
        };
        let strings = [0, 1, 2, 3].map(string);
        let mut bitmaps = Vec::new();
        let (formula, bytes) = formula(rng, 4, &strings, &mut bitmaps);
        let bitmaps = Vec::from_iter(&bitmaps);
        let context = format!("seed {seed}, {formula:?}");

        let stored = combine(&formula, &bitmaps);
        assert_holds(&stored, &bytes, &context);
        assert_eq!(combine_count(&formula, &bitmaps), ones(&bytes), "{context}");
        let model = Model(bytes);
        let start = offset(rng);
        let bits = start..start + 20_000;
        let expected = bits.clone().filter(|&at| model.get(at)).take(5000).map(|at| at as u64);
        let listed = combine_offsets(&formula, &bitmaps, start as u64..bits.end as u64, 5000);
        assert!(listed.into_iter().eq(expected), "{context}");
    }
}

#[test]
fn a_nested_not_of_the_longest_string_is_not_expanded_and_its_estimate_says_so() {
    let mut top = Bitmap::default();
    top.set(u32::MAX, true);
    let short = Bitmap::from_bytes(&[0x0f]);
    let not = Term::Nested(Formula::flat(Not, 1));
    let formula = Formula { operation: Xor, terms: vec![not.clone(), not] };
    let result = combine(&formula, &[&top, &short]);
    assert_eq!(result.len(), MAX_BYTES);
    assert_eq!(result.count(EVERYTHING), u64::from(u32::MAX) - 4);
    let estimate = combine_bytes(&formula, &[&top, &short]);
    assert!((result.heap_bytes() as u64..4 << 20).contains(&estimate), "{estimate}");
}
