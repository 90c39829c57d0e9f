//! What is read from disk or from a user's string: what decodes also survives a round trip.

#![no_main]

use fourfold::storage::blocks::format::{decode_directory, encode_directory};
use fourfold::storage::seal;
use fourfold::structures::bitmap::Page;
use fourfold::structures::hyperloglog::Sketch;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(page) = Page::decode(bytes) {
        assert_eq!(Page::decode(&page.encode()).unwrap().encode(), page.encode());
    }
    if let Ok(mut sketch) = Sketch::from_bytes(&[b"HYLL", bytes].concat()) {
        sketch.add([bytes].into_iter());
        assert_eq!(Sketch::from_bytes(sketch.as_bytes()).unwrap().count(), sketch.count());
    }
    let mut sealed = bytes.to_vec();
    seal(&mut sealed, 1);
    if let Some(directory) = decode_directory(&sealed, 1) {
        assert_eq!(decode_directory(&encode_directory(&directory, 1), 1), Some(directory));
    }
});
