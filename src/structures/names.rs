//! Names are text, and each stands for a string of bytes, which is what Redis's clients send and see.
//!
//! **Layout.** A name stands for its own UTF-8, unless it is an *escape*. In the escape of some bytes,
//! each byte that is not part of a character becomes U+FDD0 and two lower-case hex digits, as does each
//! byte of a U+FDD0 that was there. Unicode keeps that code point out of all interchanged text.
//!
//! **Invariants.** [`escape`] and [`unescape`] are each other's inverse, for all bytes and all text. Only
//! the bytes that need it are escaped: those that are not UTF-8, and those that spell an escape. So
//! other text that has U+FDD0 in it still stands for itself.
//!
//! **Costs.** Ordinary text takes one scan and no copy. An escaped byte takes five.

use std::borrow::Cow;
use std::cmp::Ordering;

const MARK: char = '\u{fdd0}';
const DIGITS: &[u8; 16] = b"0123456789abcdef";

/// The name that stands for these bytes.
pub fn escape(bytes: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(bytes) {
        Ok(text) if parse(text).is_none() => Cow::Borrowed(text),
        _ => Cow::Owned(spell(bytes)),
    }
}

/// The bytes that a name stands for.
pub fn unescape(name: &str) -> Cow<'_, [u8]> {
    parse(name).map_or(Cow::Borrowed(name.as_bytes()), Cow::Owned)
}

fn spell(bytes: &[u8]) -> String {
    let mut name = String::with_capacity(bytes.len());
    let push_escaped = |name: &mut String, bytes: &[u8]| {
        for &byte in bytes {
            let digit = |value: u8| char::from(DIGITS[usize::from(value)]);
            name.extend([MARK, digit(byte >> 4), digit(byte & 15)]);
        }
    };
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                MARK => push_escaped(&mut name, MARK.encode_utf8(&mut [0; 4]).as_bytes()),
                other => name.push(other),
            }
        }
        push_escaped(&mut name, chunk.invalid());
    }
    name
}

/// The bytes whose escape this is, if it is one.
fn parse(name: &str) -> Option<Vec<u8>> {
    if name.is_ascii() {
        return None;
    }
    let (plain, marked) = name.split_once(MARK)?;
    let mut bytes = Vec::with_capacity(name.len());
    bytes.extend(plain.as_bytes());
    for piece in marked.split(MARK) {
        let (digits, plain) = piece.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(plain.as_bytes());
    }
    // Each level has a third of the marks, so this goes only a few deep.
    let needs_escape = || str::from_utf8(&bytes).map_or(true, |text| parse(text).is_some());
    (spell(&bytes) == name && needs_escape()).then_some(bytes)
}

/// A name, ordered by the bytes that it stands for.
///
/// To tell whether a name is an escape takes all of it, which is too slow for an index. So here every mark
/// with its digits counts as a byte, even in text that stands for itself.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct ByBytes<'a>(pub &'a str);

/// The bytes of part of a name, as they are ordered.
fn ordered_bytes(mut rest: &[u8]) -> impl Iterator<Item = u8> {
    let value = |digit: &u8| DIGITS.iter().position(|it| it == digit);
    std::iter::from_fn(move || {
        if let [0xef, 0xb7, 0x90, high, low, after @ ..] = rest
            && let Some((high, low)) = value(high).zip(value(low))
        {
            rest = after;
            return Some((high * 16 + low) as u8);
        }
        rest.split_off_first().copied()
    })
}

impl Ord for ByBytes<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        const STEP: usize = 32;
        let [a, b] = [self.0, other.0].map(str::as_bytes);
        let steps = a.as_chunks::<STEP>().0.iter().zip(b.as_chunks::<STEP>().0);
        let shared = STEP * steps.take_while(|(a, b)| a == b).count();
        // An escaped byte may begin in what they share, and end after it.
        let [a, b] = [a, b].map(|name| &name[shared.saturating_sub(4)..]);
        ordered_bytes(a).cmp(ordered_bytes(b)).then_with(|| a.cmp(b))
    }
}

impl PartialOrd for ByBytes<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    #[test]
    fn only_what_needs_it_is_escaped() {
        assert_eq!(escape(b"\xac\xed\0\x05t\0\x03key"), "\u{fdd0}ac\u{fdd0}ed\0\x05t\0\x03key");
        assert_eq!(escape("\u{fdd0}ff".as_bytes()), "\u{fdd0}ef\u{fdd0}b7\u{fdd0}90ff");
        let upper_case = "\u{fdd0}FF";
        let needless = "\u{fdd0}c3\u{fdd0}a9";
        let in_part = "\u{fdd0}ff\u{fdd0}";
        for text in ["", "Zoë", "\\xff", "%ff", "\u{fdd0}41", upper_case, needless, in_part] {
            assert_eq!(escape(text.as_bytes()), text);
            assert_eq!(unescape(text), text.as_bytes());
        }
    }

    const TEXTS: &[&str] =
        &["\u{fdd0}", "\u{fdd0}ff", "\u{fdd0}ef\u{fdd0}b7\u{fdd0}90", "ff", "c3", "+f", "é", "a"];

    fn bytes() -> impl Strategy<Value = Vec<u8>> {
        let text = select(TEXTS).prop_map(Vec::from);
        let stray = select(&b"\xef\xb7\x90\xc3\xa9\xff"[..]).prop_map(|byte| vec![byte]);
        vec(prop_oneof![3 => text, 1 => stray], 0..5).prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(5000))]

        #[test]
        fn all_bytes_have_a_name(bytes in bytes()) {
            let name = escape(&bytes);
            prop_assert_eq!(unescape(&name), &bytes[..]);
        }

        #[test]
        fn no_two_names_stand_for_the_same_bytes(pieces in vec(select(TEXTS), 0..5)) {
            let name = pieces.concat();
            let bytes = unescape(&name);
            prop_assert_eq!(escape(&bytes), &name[..]);
        }

        #[test]
        fn escapes_are_ordered_as_their_bytes(shared in 20..70_usize, a in bytes(), b in bytes()) {
            let [a, b] = [a, b].map(|rest| [&vec![b'x'; shared][..], &rest, b"\xff"].concat());
            prop_assert_eq!(ByBytes(&escape(&a)).cmp(&ByBytes(&escape(&b))), a.cmp(&b));
        }

        #[test]
        fn only_the_same_name_has_the_same_place(a in bytes(), b in bytes()) {
            let order = ByBytes(&escape(&a)).cmp(&ByBytes(&escape(&b)));
            prop_assert_eq!(order.is_eq(), a == b);
        }
    }
}
