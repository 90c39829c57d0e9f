//! Redis's key patterns. They differ from file globs: `/` is not special, matching is by byte, and
//! no pattern is invalid.

use super::names::unescape;

/// Tells whether `pattern` matches all of a name. Both count as the bytes that they stand for. With no
/// pattern, every name matches.
pub fn matcher(pattern: Option<&str>) -> impl Fn(&str) -> bool {
    let pattern = pattern.map(unescape);
    move |name| pattern.as_ref().is_none_or(|pattern| matches(pattern, &unescape(name)))
}

/// O(pattern × text) at worst.
fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // Only the latest star ever needs to take more: it can take whatever an earlier one could.
    let mut after_star: Option<(&[u8], &[u8])> = None;
    while let [byte, rest @ ..] = text {
        if let [b'*', next @ ..] = pattern {
            pattern = next;
            after_star = Some((next, rest));
        } else if let Some(next) = match_byte(pattern, *byte) {
            pattern = next;
            text = rest;
        } else if let Some((next, shorter)) = after_star {
            pattern = next;
            text = shorter;
            after_star = Some((next, shorter.get(1..).unwrap_or_default()));
        } else {
            return false;
        }
    }
    pattern.iter().all(|&byte| byte == b'*')
}

/// The rest of the pattern, if its first element accepts `byte`.
fn match_byte(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (accepts, rest) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (contains, rest) = search_class(class, byte);
            (!contains, rest)
        }
        [b'[', class @ ..] => search_class(class, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    };
    accepts.then_some(rest)
}

/// Whether the class contains `byte`, and what follows its closing bracket.
fn search_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut contains = false;
    loop {
        let (one_end, other_end, rest) = match class {
            [] => return (contains, class),
            [b']', rest @ ..] => return (contains, rest),
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [from, b'-', to, rest @ ..] => (from, to, rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        contains |= (*one_end.min(other_end)..=*one_end.max(other_end)).contains(&byte);
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::matcher;

    #[test]
    fn each_element_matches_as_in_redis() {
        for (pattern, text, expected) in [
            ("*", "", true),
            ("", "a", false),
            ("sign:*:05", "sign:a/b:05", true),
            ("h?llo", "hllo", false),
            ("h[ae]llo", "hello", true),
            ("h[^e]llo", "hello", false),
            ("h[z-a]llo", "hello", true),
            ("h[\\]]llo", "h]llo", true),
            ("h[el", "hl", true),
            ("a\\*", "a*", true),
            ("a\\*", "ab", false),
            ("a\\", "a\\", true),
            ("*a*a*a*a*a*a*a*a*a*b", &"a".repeat(500), false),
        ] {
            assert_eq!(matcher(Some(pattern))(text), expected, "{pattern} on {text}");
        }
    }

    fn by_trying_every_split(pattern: &[u8], text: &[u8]) -> bool {
        match (pattern, text) {
            ([b'*', rest @ ..], _) => {
                (0..=text.len()).any(|taken| by_trying_every_split(rest, &text[taken..]))
            }
            ([element, rest @ ..], [byte, text @ ..]) => {
                (*element == b'?' || element == byte) && by_trying_every_split(rest, text)
            }
            _ => pattern.is_empty() && text.is_empty(),
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(2000))]

        #[test]
        fn stars_agree_with_an_exhaustive_search(pattern in "[ab*?]{0,7}", text in "[ab]{0,9}") {
            let expected = by_trying_every_split(pattern.as_bytes(), text.as_bytes());
            prop_assert_eq!(matcher(Some(&pattern))(&text), expected);
        }
    }
}
