//! Requests that are compressed with gzip.
//!
//! A gzip stream ends with the length of its contents. So a message is refused, or its memory counted,
//! before any of it is decompressed. One that holds more than it says is cut off at that length.

use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use bytes::{BufMut, Bytes};
use flate2::write::GzDecoder;
use tokio::time::Instant;

use crate::api::{Error, Result};

/// The most that deflate can shrink anything.
const RATIO_MAX: usize = 1032;

/// A step takes this much input, and gives at most 32 KiB. Input can take time and yet give nothing.
const STEP_BYTES: usize = 1024;

/// Other tasks get the thread this often, and a call that was cancelled stops.
const TURN: Duration = Duration::from_millis(1);

fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::invalid("the request", format!("is not one whole gzip stream: {cause}"))
}

/// The length that the message says it has.
pub fn stated_len(compressed: &[u8]) -> Result<usize> {
    let len = compressed.last_chunk().map(|&trailer| u32::from_le_bytes(trailer) as usize);
    len.filter(|len| len / RATIO_MAX <= compressed.len())
        .ok_or_else(|| malformed("it does not end with its length"))
}

/// Takes no more memory than `len`, and the decoder's fixed state.
pub async fn decompress(compressed: &[u8], len: usize) -> Result<Bytes> {
    inflate(compressed, len).await.map_err(|error| match error.kind() {
        ErrorKind::WriteZero => {
            malformed(format!("it holds more than the {len} bytes that it states"))
        }
        _ => malformed(error),
    })
}

async fn inflate(mut rest: &[u8], len: usize) -> io::Result<Bytes> {
    let mut decoder = GzDecoder::new(Vec::with_capacity(len).limit(len).writer());
    let mut turn_began = Instant::now();
    while !rest.is_empty() {
        match decoder.write(&rest[..rest.len().min(STEP_BYTES)])? {
            0 => return Err(io::Error::other("more follows its end")),
            taken => rest = &rest[taken..],
        }
        if turn_began.elapsed() > TURN {
            tokio::task::yield_now().await;
            turn_began = Instant::now();
        }
    }
    Ok(decoder.finish()?.into_inner().into_inner().into())
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use flate2::Compression;
    use flate2::write::GzEncoder;
    use futures_util::FutureExt;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn compress(plain: &[u8], level: u32) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::new(level));
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    }

    async fn read(compressed: &[u8]) -> Result<Bytes> {
        decompress(compressed, stated_len(compressed)?).await
    }

    #[tokio::test]
    async fn a_stream_may_end_anywhere_in_a_step() {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        let around = |len: usize| len - 40..len + 40;
        for len in (0..40).chain(around(STEP_BYTES)).chain(around(32 << 10)).chain([1 << 20]) {
            for (level, values) in [(0, 255), (1, 3), (9, 0)] {
                let plain = Vec::from_iter((0..len).map(|_| random.random_range(0..=values)));
                assert!(read(&compress(&plain, level)).await.unwrap() == plain, "{len} at {level}");
            }
        }
    }

    #[tokio::test]
    async fn damage_is_refused_and_never_gives_other_bytes() {
        let plain = b"one two three ".repeat(20);
        let whole = compress(&plain, 6);
        for at in 0..whole.len() {
            assert!(read(&whole[..at]).await.is_err(), "cut at {at}");
            let mut changed = whole.clone();
            changed[at] ^= 0x10;
            assert!(read(&changed).await.ok().is_none_or(|it| it == plain), "changed at {at}");
        }
        assert!(read(&whole.repeat(2)).await.unwrap_err().message.contains("more follows"));
    }

    #[test]
    fn long_input_that_gives_nothing_lets_other_tasks_run() {
        // Five bytes hold four empty blocks.
        let blocks = [0x02, 0x08, 0x20, 0x80, 0x00].repeat(1 << 20);
        let endless = [&compress(b"", 6)[..10], &blocks].concat();
        assert!(pin!(decompress(&endless, 0)).now_or_never().is_none());
    }
}
