//! Words on a line, quoted as redis-cli quotes them.
//!
//! Double quotes take `\xNN` and the usual escapes, and single quotes only `\'`. A quote may open
//! in the middle of a word, and ends the word when it closes.

use super::fault::{Fault, Result};

const ESCAPES: [(u8, u8); 5] = [(b'n', b'\n'), (b'r', b'\r'), (b't', b'\t'), (b'a', 7), (b'b', 8)];

pub fn split_line(mut line: &[u8]) -> Result<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    loop {
        line = line.trim_ascii_start();
        if line.is_empty() {
            return Ok(words);
        }
        let ends_bare = |byte: &u8| byte.is_ascii_whitespace() || b"\"'".contains(byte);
        let (bare, rest) = line.split_at(line.iter().position(ends_bare).unwrap_or(line.len()));
        let mut word = bare.to_vec();
        line = match rest {
            [quote @ (b'"' | b'\''), quoted @ ..] => unquote(*quote, quoted, &mut word)?,
            _ => rest,
        };
        words.push(word);
    }
}

/// Reads up to the closing quote, and returns what follows it.
fn unquote<'a>(quote: u8, mut line: &'a [u8], word: &mut Vec<u8>) -> Result<&'a [u8]> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    loop {
        let byte;
        (byte, line) = match (quote, line) {
            (b'"', [b'\\', b'x', high, low, rest @ ..])
                if let Some((high, low)) = digit(high).zip(digit(low)) =>
            {
                ((high * 16 + low) as u8, rest)
            }
            (b'"', [b'\\', letter, rest @ ..]) => {
                (ESCAPES.iter().find(|it| it.0 == *letter).map_or(*letter, |it| it.1), rest)
            }
            (b'\'', [b'\\', b'\'', rest @ ..]) => (b'\'', rest),
            (_, [byte, rest @ ..]) if *byte != quote => (*byte, rest),
            (_, [_, rest @ ..]) if rest.first().is_none_or(u8::is_ascii_whitespace) => {
                return Ok(rest);
            }
            (_, [_, ..]) => return Err(Fault::err("a closing quote must be followed by a space")),
            (_, []) => return Err(Fault::err("unbalanced quotes in the command")),
        };
        word.push(byte);
    }
}

/// In double quotes, and with nothing but printable ASCII.
pub fn quote(word: &[u8]) -> String {
    let mut quoted = String::from('"');
    for &byte in word {
        match (byte, ESCAPES.iter().find(|it| it.1 == byte)) {
            (_, Some(&(letter, _))) => quoted.extend(['\\', letter.into()]),
            (b'\'', None) => quoted.push('\''),
            _ => quoted.extend(byte.escape_ascii().map(char::from)),
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn lines_split_as_in_redis_cli() {
        let words = split_line(br#" a  "b c\x41\xZZ\n\"" 'd\'\n' "" e"f g" #1	"#).unwrap();
        assert_eq!(words, [&b"a"[..], b"b cAxZZ\n\"", b"d'\\n", b"", b"ef g", b"#1"]);
        for broken in [r#"a "b"#, "'b", r#""a"b"#, r#""a\""#] {
            assert!(split_line(broken.as_bytes()).is_err(), "{broken}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(1000))]

        #[test]
        fn quoted_words_split_back(words in vec(vec(any::<u8>(), 0..12), 0..5)) {
            let line = words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ");
            prop_assert!(line.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
            prop_assert_eq!(split_line(line.as_bytes()).unwrap(), words);
        }

        #[test]
        fn no_line_gives_more_than_it_has(line in r#"[ "'\\x4a\n]{0,12}"#) {
            let words = split_line(line.as_bytes()).unwrap_or_default();
            prop_assert!(words.concat().len() <= line.len());
        }
    }
}
