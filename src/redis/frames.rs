//! Requests on the wire: arrays of bulk strings, or inline lines.
//!
//! The general RESP decoders start again whenever more bytes come, and take nesting and declared
//! lengths on trust. A request is flat, so this one resumes where it stopped, and refuses a length
//! as soon as it is declared.

use std::ops::{Range, RangeInclusive};

use smallvec::SmallVec;

use super::fault::{Fault, Result, Shown};
use super::{split_line, words};
use crate::blocking::in_place;

/// A word takes this much to keep track of, so a lower limit on bytes allows fewer.
const WORD_BYTES: usize = 32;
const WORDS_MAX: RangeInclusive<usize> = 1 << 10..=1 << 20;
const INLINE_BYTES_MAX: usize = 64 << 10;

/// A type byte, a 64-bit number and a line ending fit in this.
const HEADER_BYTES_MAX: usize = 32;

pub struct FrameParser {
    frame_bytes_max: usize,
    /// How many words the frame in progress has, once its header is read.
    expected: Option<usize>,
    /// The words that it has so far, and where the last ends.
    spans: Vec<Range<usize>>,
    position: usize,
}

fn malformed(cause: impl std::fmt::Display) -> Fault {
    Fault::err(format_args!("Protocol error: {cause}"))
}

impl FrameParser {
    pub fn new(frame_bytes_max: usize) -> Self {
        Self { frame_bytes_max, expected: None, spans: Vec::new(), position: 0 }
    }

    /// How much of a frame it has been through.
    pub fn progress(&self) -> usize {
        self.position
    }

    /// Shows `take` the words of the frame that starts `input`, and returns the frame's length.
    /// `None` asks to be called again with more of it. After an error the connection is lost.
    pub fn parse(&mut self, input: &[u8], take: impl FnOnce(&[&[u8]])) -> Result<Option<usize>> {
        match input.first() {
            None => Ok(None),
            Some(b'*') => self.parse_array(input, take),
            Some(_) => self.parse_inline(input, take),
        }
    }

    fn parse_array(&mut self, input: &[u8], take: impl FnOnce(&[&[u8]])) -> Result<Option<usize>> {
        let expected = match self.expected {
            Some(expected) => expected,
            None => {
                let Some((count, end)) = header(input, 0, b'*')? else { return Ok(None) };
                // As in Redis, a negative count is an empty request.
                let count = usize::try_from(count).unwrap_or(0);
                let limit =
                    (self.frame_bytes_max / WORD_BYTES).clamp(*WORDS_MAX.start(), *WORDS_MAX.end());
                if count > limit {
                    return Err(malformed(format_args!("a request has at most {limit} words")));
                }
                self.position = end;
                *self.expected.insert(count)
            }
        };
        while self.spans.len() < expected {
            let Some((len, start)) = header(input, self.position, b'$')? else { return Ok(None) };
            let len = usize::try_from(len).map_err(|_| malformed("a word's length is negative"))?;
            let end = start + len;
            let limit = self.frame_bytes_max;
            if end > limit {
                return Err(malformed(format_args!("a request has at most {limit} bytes")));
            }
            match input.get(end..end + 2) {
                None => return Ok(None),
                Some(b"\r\n") => self.spans.push(start..end),
                Some(_) => return Err(malformed("a word is longer than its stated length")),
            }
            self.position = end + 2;
        }
        in_place(self.position, || {
            take(&self.spans.drain(..).map(|span| &input[span]).collect::<SmallVec<[_; 16]>>());
        });
        self.spans.shrink_to(128);
        self.expected = None;
        Ok(Some(std::mem::take(&mut self.position)))
    }

    fn parse_inline(&mut self, input: &[u8], take: impl FnOnce(&[&[u8]])) -> Result<Option<usize>> {
        let allowed = &input[..input.len().min(INLINE_BYTES_MAX)];
        let Some(gap) = allowed[self.position..].iter().position(|&byte| byte == b'\n') else {
            if allowed.len() == INLINE_BYTES_MAX {
                return Err(malformed(format_args!("a line has at most {INLINE_BYTES_MAX} bytes")));
            }
            self.position = allowed.len();
            return Ok(None);
        };
        let end = std::mem::take(&mut self.position) + gap;
        let words = split_line(&input[..end]).map_err(|_| malformed("unbalanced quotes"))?;
        // A web page can post to this port, and the lines of its body would be run as commands.
        if words.first().is_some_and(|it| matches!(&*words::keyword(it), "POST" | "HOST:" | "PRI"))
        {
            return Err(malformed("this port speaks Redis's protocol, not HTTP or gRPC"));
        }
        take(&words.iter().map(Vec::as_slice).collect::<Vec<_>>());
        Ok(Some(end + 1))
    }
}

/// The number on the line at `start`, and where the next line starts.
fn header(input: &[u8], start: usize, kind: u8) -> Result<Option<(i64, usize)>> {
    let line = &input[start..input.len().min(start + HEADER_BYTES_MAX)];
    let end = line.iter().position(|&byte| byte == b'\n');
    let number = match end.map(|end| &line[..end]) {
        None if line.len() < HEADER_BYTES_MAX && line.first().is_none_or(|&it| it == kind) => {
            return Ok(None);
        }
        Some([first, digits @ .., b'\r']) if *first == kind => words::integer(digits).ok(),
        _ => None,
    };
    number.zip(end.map(|end| start + end + 1)).map(Some).ok_or_else(|| {
        let found = Shown(&line[..end.unwrap_or(line.len())]);
        malformed(format_args!("expected '{}' and a length, and found {found}", char::from(kind)))
    })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::redis::{Protocol, Value};

    /// The requests in `input` when it arrives `step` bytes at a time, and whether it is sound.
    fn requests(input: &[u8], step: usize) -> (Vec<Vec<Vec<u8>>>, bool) {
        let mut parser = FrameParser::new(1000);
        let mut found = Vec::new();
        let mut start = 0;
        for end in (0..input.len()).step_by(step).chain([input.len()]) {
            loop {
                let take =
                    |words: &[&[u8]]| found.push(words.iter().map(|it| it.to_vec()).collect());
                match parser.parse(&input[start..end], take) {
                    Ok(Some(len)) => start += len,
                    Ok(None) => break,
                    Err(_) => return (found, false),
                }
            }
        }
        (found, true)
    }

    #[test]
    fn what_is_too_large_is_refused_before_it_arrives() {
        for input in ["*1048577\r\n", "*1\r\n$1000\r\n", "*1\r\n$9223372036854775807\r\n"] {
            assert_eq!(requests(input.as_bytes(), 1), (vec![], false), "{input:?}");
        }
        assert_eq!(requests(&[b'a'; INLINE_BYTES_MAX], 1000), (vec![], false));
    }

    #[test]
    fn what_is_malformed_is_refused() {
        for input in ["*x\r\n", "*1\r\n*", "*1\r\n$-1\r\n", "*1\r\n$1\r\nab\r\n", "'\n", "POST /\n"]
        {
            assert_eq!(requests(input.as_bytes(), 1), (vec![], false), "{input:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(1000))]

        #[test]
        fn requests_survive_any_fragmentation(
            sent in vec(vec(vec(any::<u8>(), 0..20), 0..4), 0..4),
            step in 1..40usize,
        ) {
            let mut input = Vec::new();
            sent.iter().for_each(|it| Value::array(it.clone()).encode(Protocol::Resp2, &mut input));
            prop_assert_eq!(requests(&input, step), (sent, true));
        }

        #[test]
        fn fragmentation_never_changes_a_verdict(input in r"([*$][-012]{0,2}|\r\n|\r\n|a|\n){0,14}") {
            prop_assert_eq!(requests(input.as_bytes(), 1), requests(input.as_bytes(), usize::MAX));
        }
    }
}
