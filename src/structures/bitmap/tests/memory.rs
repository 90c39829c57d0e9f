use super::*;

fn footprint(bitmap: &Bitmap) -> usize {
    size_of::<Bitmap>() + bitmap.heap_bytes()
}

#[test]
fn the_top_bit_costs_under_500_bytes() {
    let mut bitmap = Bitmap::default();
    bitmap.set(u32::MAX, true);
    assert!(bitmap.get(u32::MAX));
    assert!(footprint(&bitmap) < 500, "{}", footprint(&bitmap));
}

#[test]
fn a_year_of_days_costs_far_less_than_a_page() {
    let mut bitmap = Bitmap::default();
    for day in 0..365 {
        bitmap.set(day, true);
    }
    assert!(footprint(&bitmap) < 200, "{}", footprint(&bitmap));
}

#[test]
fn dense_bits_cost_little_more_than_their_bytes() {
    let bytes = vec![0x55; 32 * PAGE_BYTES];
    let footprint = footprint(&Bitmap::from_bytes(&bytes));
    assert!((bytes.len()..bytes.len() / 50 * 51).contains(&footprint));
}

#[test]
fn clearing_bits_gives_memory_back() {
    let mut bitmap = Bitmap::from_bytes(&[0x01; 2 * PAGE_BYTES]);
    for byte in 1..2 * PAGE_BYTES as u32 - 1 {
        bitmap.set(byte * 8 + 7, false);
    }
    assert_eq!(bitmap.count(EVERYTHING), 2);
    assert!(footprint(&bitmap) < 600, "{}", footprint(&bitmap));

    bitmap.write_bytes(0, &[0; 2 * PAGE_BYTES]);
    bitmap.take_dirty();
    assert_eq!(bitmap.heap_bytes(), 0);
}
