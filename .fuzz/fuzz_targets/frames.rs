//! RESP frames and quoted lines: how the bytes are cut up never changes what they mean.

#![no_main]

use fourfold::redis::FrameParser;

fn requests(input: &[u8], step: usize) -> (Vec<Vec<u8>>, bool) {
    let mut parser = FrameParser::new(1000);
    let mut found = Vec::new();
    let mut start = 0;
    for end in (0..input.len()).step_by(step).chain([input.len()]) {
        loop {
            match parser.parse(&input[start..end], |words| found.push(words.join(&0))) {
                Ok(Some(len)) => start += len,
                Ok(None) => break,
                Err(_) => return (found, false),
            }
        }
    }
    (found, true)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| assert_eq!(
    requests(input, 3),
    requests(input, usize::MAX)
));
