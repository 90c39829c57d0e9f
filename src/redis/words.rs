//! A command's arguments, read from left to right. A `phrase` is Redis's for a bad one.

use std::borrow::Cow;

use compact_str::CompactString;
use itertools::Itertools;
use prost_types::Duration;

use super::fault::{Fault, NOT_A_FLOAT, NOT_AN_INTEGER, Result, SYNTAX, Shown};
use crate::api::{Error, REQUEST_BYTES_MAX, escape, time};

/// No keyword is longer.
const KEYWORD_BYTES_MAX: usize = 24;

pub struct Words<'a> {
    rest: &'a [&'a [u8]],
    /// The name of the command that they follow.
    pub command: &'static str,
    /// What escapes have added to the names that were read.
    pub added_bytes: usize,
}

/// A word in upper case, to match on.
pub fn keyword(word: &[u8]) -> CompactString {
    let mut keyword = CompactString::from_utf8_lossy(&word[..word.len().min(KEYWORD_BYTES_MAX)]);
    keyword.make_ascii_uppercase();
    keyword
}

/// Takes only the one spelling of each number, as Redis does: no "+1", "01" or "-0".
pub fn integer(word: &[u8]) -> Result<i64> {
    let is_plain = matches!(word, b"0" | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..]);
    let parsed = str::from_utf8(word).ok().and_then(|text| text.parse().ok());
    parsed.filter(|_| is_plain).ok_or_else(|| Fault::err(NOT_AN_INTEGER))
}

pub fn float(word: &[u8]) -> Result<f64> {
    let parsed = str::from_utf8(word).ok().and_then(|text| text.parse::<f64>().ok());
    let spells_infinity = || !word.iter().any(u8::is_ascii_digit);
    let is_sound = |number: &f64| number.is_finite() || number.is_infinite() && spells_infinity();
    parsed.filter(is_sound).ok_or_else(|| Fault::err(NOT_A_FLOAT))
}

pub fn float_or(phrase: &str, word: &[u8]) -> Result<f64> {
    float(word).map_err(|_| Fault::phrased(phrase, format_args!("{} is no number", Shown(word))))
}

/// Refuses a number that is below `least`.
pub fn at_least(least: u64, phrase: &str, number: i64) -> Result<u64> {
    let fault = || Fault::phrased(phrase, format_args!("{number} is below {least}"));
    number.try_into().ok().filter(|&number| number >= least).ok_or_else(fault)
}

impl<'a> Words<'a> {
    pub fn new(command: &'static str, words: &'a [&'a [u8]]) -> Self {
        Self { rest: words, command, added_bytes: 0 }
    }

    pub fn len(&self) -> usize {
        self.rest.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn peek(&self) -> Option<&'a [u8]> {
        self.rest.first().copied()
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        self.rest.split_off_first().copied().ok_or_else(|| Fault::syntax("a value is missing"))
    }

    /// A key, group, consumer, member or pattern.
    pub fn name(&mut self) -> Result<String> {
        let word = self.bytes()?;
        self.name_for(word).map(Cow::into_owned)
    }

    /// An escape can take five times its bytes, so all those of a command must fit in a request.
    pub fn name_for<'b>(&mut self, word: &'b [u8]) -> Result<Cow<'b, str>> {
        let room = REQUEST_BYTES_MAX - self.added_bytes;
        if 4 * word.len() > room && !word.is_ascii() {
            let found = "escapes that could add more bytes";
            return Err(Error::too_large("the command", found, REQUEST_BYTES_MAX).into());
        }
        let name = escape(word);
        self.added_bytes += name.len() - word.len();
        Ok(name)
    }

    pub fn integer(&mut self) -> Result<i64> {
        integer(self.bytes()?)
    }

    pub fn integer_or(&mut self, phrase: &str) -> Result<i64> {
        let word = self.bytes()?;
        let fault = |_| Fault::phrased(phrase, format_args!("{} is no integer", Shown(word)));
        integer(word).map_err(fault)
    }

    pub fn at_least(&mut self, least: u64, phrase: &str) -> Result<u64> {
        at_least(least, phrase, self.integer()?)
    }

    /// For where Redis has the one phrase for any word but a positive integer.
    pub fn positive(&mut self, phrase: &str) -> Result<u64> {
        at_least(1, phrase, self.integer_or(phrase)?)
    }

    /// The milliseconds to wait.
    pub fn timeout(&mut self) -> Result<Duration> {
        let ms = self.integer_or("timeout is not an integer or out of range")?;
        at_least(0, "timeout is negative", ms).map(time::duration)
    }

    /// For where Redis reads a negative number as 0.
    pub fn clamped(&mut self) -> Result<u64> {
        Ok(self.integer()?.try_into().unwrap_or(0))
    }

    pub fn clamped_ms(&mut self, phrase: &str) -> Result<Option<Duration>> {
        Ok(Some(time::duration(self.integer_or(phrase)?.max(0))))
    }

    pub fn float(&mut self) -> Result<f64> {
        float(self.bytes()?)
    }

    /// What the next word stands for, if it is one of these keywords.
    pub fn try_choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        let word = self.peek()?;
        let &(_, meaning) = choices.iter().find(|it| word.eq_ignore_ascii_case(it.0.as_bytes()))?;
        self.rest = &self.rest[1..];
        Some(meaning)
    }

    pub fn choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Result<T> {
        self.choice_or(SYNTAX, choices)
    }

    pub fn choice_or<T: Copy>(&mut self, phrase: &str, choices: &[(&str, T)]) -> Result<T> {
        self.try_choice(choices).ok_or_else(|| {
            let names = choices.iter().map(|it| it.0).join(", ");
            match self.peek().map(Shown) {
                Some(found) => Fault::phrased(
                    phrase,
                    format_args!("expected one of {names}, and found {found}"),
                ),
                None => Fault::syntax(format_args!("one of {names} is missing")),
            }
        })
    }

    /// The next words, to be read later. `None` if there are not so many.
    pub fn split_off(&mut self, count: usize) -> Option<Self> {
        Some(Self::new(self.command, self.rest.split_off(..count)?))
    }

    /// Redis counts an option's values before it looks at any of them.
    pub fn need(&mut self, count: usize) -> Result<&mut Self> {
        if self.len() < count { Err(Fault::syntax("a value is missing")) } else { Ok(self) }
    }

    /// Takes the next word if it is this keyword.
    pub fn has(&mut self, keyword: &str) -> bool {
        self.try_choice(&[(keyword, ())]).is_some()
    }

    /// Offers each keyword to `take` until it declines one, which is then still to be read.
    pub fn options(&mut self, mut take: impl FnMut(&str, &mut Self) -> Result<bool>) -> Result<()> {
        while let before @ [word, after @ ..] = self.rest {
            self.rest = after;
            if !take(&keyword(word), self)? {
                self.rest = before;
                break;
            }
        }
        Ok(())
    }

    pub fn optional<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        (!self.is_empty()).then(|| read(self)).transpose()
    }

    /// Reads until no word is left.
    pub fn all<T>(&mut self, mut read: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        std::iter::from_fn(|| self.optional(&mut read).transpose()).collect()
    }

    pub fn end(&self) -> Result<()> {
        self.peek().map_or(Ok(()), |word| Err(Fault::unexpected(word)))
    }

    pub fn end_or(&self, phrase: &str) -> Result<()> {
        let fault =
            |word| Fault::err(format_args!("{phrase} {}: it has no place here", Shown(word)));
        self.peek().map_or(Ok(()), |word| Err(fault(word)))
    }
}

/// Sets one of some options that exclude each other. It may be given twice.
pub fn choose<T: PartialEq + Default>(chosen: &mut T, choice: T, options: &str) -> Result<()> {
    if *chosen != T::default() && *chosen != choice {
        return Err(Fault::syntax(format_args!("{options} exclude each other")));
    }
    *chosen = choice;
    Ok(())
}
