use super::*;
use crate::structures::bitmap::MAX_BYTES;

#[test]
fn random_writes_and_reads_match_the_model() {
    for seed in 0..30 {
        let rng = &mut seeded(seed);
        let (mut bitmap, mut model) = <(Bitmap, Model)>::default();
        for step in 0..30 {
            let context = format!("seed {seed}, step {step}");
            edit(rng, &mut bitmap, &mut model);
            assert_holds(&bitmap, &model.0, &context);

            let start = offset(rng);
            let end = match rng.random_range(0..8) {
                0 => offset(rng),
                _ => start + rng.random_range(0..200),
            };
            let bits = start as u64..end as u64;
            let within = start..end.min(model.0.len() * 8);
            assert_eq!(bitmap.get(start as u32), model.get(start), "{context}");
            let count = within.clone().filter(|&at| model.get(at)).count();
            assert_eq!(bitmap.count(bits.clone()), count as u64, "{context}");
            for value in [false, true] {
                let first = within.clone().find(|&at| model.get(at) == value);
                let found = bitmap.find(value, bits.clone());
                assert_eq!(found, first.map(|at| at as u64), "{context}");
            }
            let bytes = model.0.get(start / 8..within.end / 8).unwrap_or_default();
            let read = bitmap.read_bytes(bits.start / 8..bits.end / 8);
            assert!(read == bytes, "{context}");
        }
    }
}

#[test]
fn a_page_filled_and_emptied_bit_by_bit_passes_through_every_form() {
    let mut order: Vec<usize> = (PAGE_BITS..2 * PAGE_BITS).collect();
    order.shuffle(&mut seeded(0));
    let (mut bitmap, mut model) = <(Bitmap, Model)>::default();
    for value in [true, false] {
        for (done, &at) in order.iter().enumerate() {
            assert_eq!(bitmap.set(at as u32, value), model.set(at, value));
            if done.is_power_of_two() || (PAGE_BITS - done).is_power_of_two() {
                assert_holds(&bitmap, &model.0, &format!("{done} set to {value}"));
            }
        }
    }
}

#[test]
fn a_clear_bit_is_found_past_full_pages_but_not_past_the_end() {
    let mut bitmap = Bitmap::from_bytes(&[0xff; 2 * PAGE_BYTES]);
    assert_eq!(bitmap.find(false, EVERYTHING), None);
    bitmap.set(3 * PAGE_BITS as u32, true);
    assert_eq!(bitmap.find(false, EVERYTHING), Some(2 * PAGE_BITS as u64));
}

#[test]
fn a_clone_does_not_see_later_writes() {
    let rng = &mut seeded(0);
    let (mut bitmap, mut model) = <(Bitmap, Model)>::default();
    for step in 0..100 {
        let clone = bitmap.clone();
        let before = model.clone();
        edit(rng, &mut bitmap, &mut model);
        assert!(clone.read_bytes(EVERYTHING) == before.0, "step {step}");
    }
}

#[test]
fn nothing_lies_past_the_greatest_length() {
    let mut bitmap = Bitmap::default();
    bitmap.write_bytes(u64::MAX, &[0xff]);
    assert!(bitmap.is_empty());

    bitmap.write_bytes(MAX_BYTES - 1, &[0x01, 0xff]);
    bitmap.grow(u64::MAX);
    assert_eq!(bitmap.len(), MAX_BYTES);
    assert_eq!(bitmap.count(EVERYTHING), 1);
    assert_eq!(bitmap.find(true, EVERYTHING), Some(u32::MAX.into()));
    assert_eq!(bitmap.read_bytes(MAX_BYTES - 2..u64::MAX), [0, 1]);

    let beyond = u64::MAX - 1..u64::MAX;
    assert_eq!(bitmap.count(beyond.clone()), 0);
    assert_eq!(bitmap.find(false, beyond.clone()), None);
    assert!(bitmap.read_bytes(beyond).is_empty());
}
