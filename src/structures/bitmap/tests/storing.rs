use std::collections::BTreeMap;

use super::*;
use crate::structures::bitmap::Page;

fn encoded(bitmap: &Bitmap) -> BTreeMap<u16, Vec<u8>> {
    let pages = bitmap.pages();
    pages.map(|(index, page)| (index, page.encode())).collect()
}

#[test]
fn dirty_pages_restore_to_an_equal_bitmap() {
    for seed in 0..20 {
        let rng = &mut seeded(seed);
        let (mut bitmap, mut model) = <(Bitmap, Model)>::default();
        let mut store = BTreeMap::new();
        for checkpoint in 0..12 {
            let context = format!("seed {seed}, checkpoint {checkpoint}");
            let dirty = bitmap.take_dirty();
            let at_cut = model.0.clone();
            // Writes go on while a checkpoint is being saved.
            for _ in 0..rng.random_range(1..5) {
                edit(rng, &mut bitmap, &mut model);
            }
            for (index, page) in dirty {
                match page {
                    Some(page) => store.insert(index, page.encode()),
                    None => store.remove(&index),
                };
            }
            let mut restored = Bitmap::default();
            restored.grow(at_cut.len() as u64);
            for (&index, bytes) in &store {
                restored.restore_page(index, Page::decode(bytes).unwrap());
            }
            assert_holds(&restored, &at_cut, &context);
            assert!(restored.take_dirty().is_empty(), "{context}");
            // The stored bytes owe nothing to the order of the writes.
            assert!(encoded(&Bitmap::from_bytes(&at_cut)) == store, "{context}");
        }
    }
}

#[test]
fn only_changed_pages_are_dirty() {
    let dirty = |bitmap: &mut Bitmap| -> Vec<_> {
        let pages = bitmap.take_dirty().into_iter();
        pages.map(|(index, page)| (index, page.is_some())).collect()
    };
    let mut bitmap = Bitmap::from_bytes(&[0x80; 2 * PAGE_BYTES + 1]);
    assert_eq!(dirty(&mut bitmap), [(0, true), (1, true), (2, true)]);

    bitmap.set(0, true);
    bitmap.set(9 * PAGE_BITS as u32, false);
    assert_eq!(dirty(&mut bitmap), []);

    bitmap.set(1, true);
    bitmap.set(2 * PAGE_BITS as u32, false);
    assert_eq!(dirty(&mut bitmap), [(0, true), (2, false)]);

    bitmap.mark_all_dirty();
    assert_eq!(dirty(&mut bitmap), [(0, true), (1, true)]);
}

#[test]
fn the_stored_format_is_fixed() {
    let stored = |bytes: &[u8]| encoded(&Bitmap::from_bytes(bytes)).remove(&0).unwrap();
    assert_eq!(stored(&[0x80, 0, 0, 0, 0x01]), [1, 0, 0, 39, 0]);
    assert_eq!(stored(&[0, 0x01, 0]), [2, 0, 0x01]);
    assert_eq!(stored(&[0xff; PAGE_BYTES]), [3]);
}

#[test]
fn malformed_pages_are_refused() {
    let too_long = [2; PAGE_BYTES + 2];
    for bytes in [
        &[][..],
        &[0],
        &[1],
        &[1, 99],
        &[1, 99, 0, 99, 0],
        &[1, 99, 0, 98, 0],
        &[1, 0, 0],
        &[2],
        &[2, 1, 0],
        &[2, 0, 0, 1],
        &[3, 0],
        &too_long,
    ] {
        assert!(Page::decode(bytes).is_none(), "{bytes:?}");
    }
}

#[test]
fn arbitrary_bytes_decode_only_if_they_are_an_encoding() {
    let rng = &mut seeded(0);
    let mut accepted = 0;
    for _ in 0..3000 {
        let longest = if rng.random_ratio(1, 20) { 9000 } else { 9 };
        let len = rng.random_range(0..longest);
        let mut bytes = texture(rng, len);
        bytes.insert(0, rng.random_range(0..5));
        if let Some(page) = Page::decode(&bytes) {
            assert_eq!(page.encode(), bytes);
            accepted += 1;
        }
    }
    assert!(accepted > 300, "{accepted}");
}
