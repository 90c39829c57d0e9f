//! The apostrophe that an export puts before a cell, and that a load takes off again.
//!
//! Each rule looks past the apostrophes that a text begins with. So a text that already seems
//! escaped gets one more, and no two texts are written alike.

use std::borrow::Cow;

/// Spreadsheets in East Asian locales take the full-width signs too.
const FORMULA_SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

const MISSING_VALUES: [&str; 7] = ["NULL", "\\N", "#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!"];

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn could_be_formula(text: &str) -> bool {
    let text = text.trim_start_matches('\'');
    text.starts_with(['\t', '\r']) || text.trim_start().starts_with(FORMULA_SIGNS)
}

/// A CSV cell that no spreadsheet runs. A negative number is left as a number.
pub fn escape_formula(text: &str) -> Cow<'_, str> {
    let is_number = text.strip_prefix('-').is_some_and(|it| it.splitn(2, '.').all(is_digits));
    if could_be_formula(text) && !is_number { format!("'{text}").into() } else { text.into() }
}

pub fn unescape_formula(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|it| could_be_formula(it)).unwrap_or(cell)
}

/// Why this is more likely the remains of an ID than an ID.
fn damage(name: &str) -> Option<&'static str> {
    if name.is_empty() {
        Some("is empty")
    } else if MISSING_VALUES.contains(&name) {
        Some("stands for a missing value")
    } else if !name.starts_with(|it: char| it.is_ascii_digit()) {
        None
    } else if is_scientific(name) {
        Some(
            "is in scientific notation: a spreadsheet has rounded the ID, and its last digits are \
             lost. Export it from its source again, with the column as text",
        )
    } else if name.strip_suffix(".0").is_some_and(is_digits) {
        Some("has been through a floating-point number, which rounds long IDs. Export it as text")
    } else if has_thousands(name) {
        Some("has thousands separators, so it has been formatted as a number. Export it as text")
    } else {
        None
    }
}

/// "12e45" is not, since it may be hexadecimal.
fn is_scientific(text: &str) -> bool {
    let Some((mantissa, exponent)) = text.split_once(['E', 'e']) else { return false };
    mantissa.splitn(2, ['.', ',']).all(is_digits)
        && is_digits(exponent.strip_prefix('+').unwrap_or(exponent))
        && (exponent.starts_with('+') || !is_digits(mantissa))
}

fn has_thousands(text: &str) -> bool {
    let separators = [',', '\u{a0}', '\u{202f}'];
    text.split_once(separators).is_some_and(|(first, rest)| {
        first.len() <= 3
            && is_digits(first)
            && rest.split(separators).all(|group| group.len() == 3 && is_digits(group))
    })
}

/// Vouches for a name or an ID that a load would take for a damaged one.
pub fn escape_name(name: String) -> String {
    if damage(name.trim_start_matches('\'')).is_some() { format!("'{name}") } else { name }
}

/// The error goes on from the cell's text: "is empty".
pub fn unescape_name(cell: &str) -> Result<&str, &'static str> {
    match damage(cell.trim_start_matches('\'')) {
        Some(cause) => cell.strip_prefix('\'').ok_or(cause),
        None => Ok(cell),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_what_needs_an_apostrophe_gets_one() {
        for plain in ["-73.98", "-5", "'tis", "a=b", "", "'"] {
            assert_eq!(escape_formula(plain), plain);
        }
        for formula in ["=1", "+1", "-1+1", "-", "@a", "\ta", "\ra", " =1", "'=1", "'-5", "＝1"] {
            assert_eq!(escape_formula(formula), format!("'{formula}"));
        }
        for sound in ["12e45", "1234567890123456789", "10.100.200.123", "1.5", "NA", "007"] {
            assert_eq!(unescape_name(sound), Ok(sound));
        }
        for damaged in ["1.23457E+18", "1,23457E+18", "1E+18", "1.2e18", "17.0", "1,234", "#N/A"] {
            assert!(unescape_name(damaged).is_err(), "{damaged}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(5000))]

        #[test]
        fn every_text_comes_back(text in "'{0,2}[-'=1.0E+ \t]{0,5}") {
            let escaped = escape_name(text.clone());
            let cell = escape_formula(&escaped);
            prop_assert_eq!(unescape_name(unescape_formula(&cell)), Ok(&*text));
        }
    }
}
