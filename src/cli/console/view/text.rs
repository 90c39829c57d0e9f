//! Users' names and values. Nothing in them is hidden, or changes how the text around them reads.

use std::fmt::Write;

use itertools::Itertools;
use maud::{Markup, html};
use serde::de::IgnoredAny;

use super::numbers::bytes;
use crate::api::{Fields, unescape};

const PREVIEW_CHARS: usize = 200;
/// Deeper JSON is indented no further, or a value of brackets would grow by its square.
const INDENTS_MAX: usize = 12;

/// Whether it would be invisible, or turn the text around.
fn is_hidden(char: char) -> bool {
    char.is_control()
        || matches!(char, '\u{200b}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

/// A name on one line, with `\xNN` for each byte that is hidden or not UTF-8.
pub fn readable(name: &str) -> String {
    let spell = |bytes: &[u8]| String::from_iter(bytes.iter().map(|byte| format!("\\x{byte:02x}")));
    let mut text = String::new();
    for chunk in unescape(name).utf8_chunks() {
        for char in chunk.valid().chars() {
            match is_hidden(char) {
                true => text += &spell(char.to_string().as_bytes()),
                false => text.push(char),
            }
        }
        text += &spell(chunk.invalid());
    }
    text
}

pub fn name(name: &str) -> Markup {
    html! { @if name.is_empty() { i.quiet { "(empty)" } } @else { bdi.name { (readable(name)) } } }
}

fn as_text(value: &[u8]) -> Option<&str> {
    let is_plain = |text: &&str| text.chars().all(|it| !is_hidden(it) || "\t\r\n".contains(it));
    str::from_utf8(value).ok().filter(is_plain)
}

/// The start of an entry, for one line.
pub fn preview(fields: &Fields) -> Markup {
    html! {
        @for field in fields.iter().take(8) {
            span.quiet { (name(field.name)) } " "
            @match as_text(field.value.as_bytes()) {
                Some(text) => bdi { (String::from_iter(text.chars().take(PREVIEW_CHARS))) },
                None => i { (bytes(field.value.as_bytes().len() as u64)) " of binary" },
            }
            " \u{2002}"
        }
    }
}

pub fn fields(fields: &Fields, value_bytes_max: usize) -> Markup {
    html! {
        dl.fields {
            @for field in fields.iter() {
                dt { (name(field.name)) }
                dd { (value(field.value.as_bytes(), value_bytes_max)) }
            }
        }
    }
}

/// JSON laid out, other text as it is, and the rest in hex.
pub fn value(value: &[u8], bytes_max: usize) -> Markup {
    let text = as_text(value);
    let shown = text.map_or(value.len().min(bytes_max), |it| it.floor_char_boundary(bytes_max));
    html! {
        @match text {
            Some(text) if is_json_container(text) => pre.json { (json(&text[..shown])) },
            Some(text) => pre { (text[..shown]) },
            None => (hex(&value[..shown], 0)),
        }
        @if shown < value.len() {
            p.quiet { "The first " (bytes(shown as u64)) " of " (bytes(value.len() as u64)) "." }
        }
    }
}

fn is_json_container(text: &str) -> bool {
    text.trim_start().starts_with(['{', '[']) && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// `start` is the offset of the first byte.
pub fn hex(bytes: &[u8], start: usize) -> Markup {
    let mut dump = String::new();
    for (row, bytes) in bytes.chunks(16).enumerate() {
        let digits = bytes.iter().map(|byte| format!("{byte:02x}")).join(" ");
        let shown = |&byte: &u8| if byte.is_ascii_graphic() { char::from(byte) } else { '.' };
        let text = String::from_iter(bytes.iter().map(shown));
        _ = writeln!(dump, "{:06x}  {digits:47}  {text}", start + row * 16);
    }
    html! { pre.hex { (dump) } }
}

/// Changes only the spaces of valid JSON, or of its start. Parsing it into values would round
/// numbers, and lose the order and the repeats of keys.
fn json(text: &str) -> Markup {
    let tokens = Vec::from_iter(json_tokens(text));
    let mut depth = 0_usize;
    let mut laid_out = Vec::new();
    for (place, &token) in tokens.iter().enumerate() {
        let previous = if place > 0 { tokens[place - 1] } else { "" };
        let follows_opening = matches!(previous, "{" | "[");
        let closes = matches!(token, "}" | "]");
        depth = depth + usize::from(follows_opening) - usize::from(closes);
        let gap = match previous {
            ":" => " ".into(),
            _ if previous == "," || follows_opening != closes => {
                format!("\n{}", "  ".repeat(depth.min(INDENTS_MAX)))
            }
            _ => String::new(),
        };
        let class = match token.as_bytes()[0] {
            b'"' if tokens.get(place + 1) == Some(&":") => Some("property"),
            b'"' => Some("string"),
            b'{' | b'}' | b'[' | b']' | b',' | b':' => None,
            _ => Some("literal"),
        };
        laid_out.push((gap, class, token));
    }
    html! {
        @for (gap, class, token) in laid_out {
            (gap) @if let Some(class) = class { span class=(class) { (token) } } @else { (token) }
        }
    }
}

fn json_tokens(mut text: &str) -> impl Iterator<Item = &str> {
    let is_mark = |char: char| "{}[],:".contains(char);
    std::iter::from_fn(move || {
        text = text.trim_ascii_start();
        let end = match text.chars().next()? {
            '"' => {
                let mut is_escaped = true;
                let quote = text.bytes().position(|byte| {
                    let closes = byte == b'"' && !is_escaped;
                    is_escaped = byte == b'\\' && !is_escaped;
                    closes
                });
                quote.map(|at| at + 1)
            }
            first if is_mark(first) => Some(1),
            _ => text.find(|char: char| is_mark(char) || char.is_ascii_whitespace()),
        };
        let token;
        (token, text) = text.split_at(end.unwrap_or(text.len()));
        Some(token)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text_of(markup: Markup) -> String {
        let html = markup.into_string();
        let text = html.split('<').map(|piece| piece.split_once('>').map_or(piece, |it| it.1));
        String::from_iter(text).replace("&quot;", "\"")
    }

    #[test]
    fn json_keeps_its_order_its_digits_and_its_strings() {
        let sent = br#" {"b":12345678901234567890.10,"a":["x\\\",{ ",{}, []],"b":null}"#;
        let expected = r#"{
  "b": 12345678901234567890.10,
  "a": [
    "x\\\",{ ",
    {},
    []
  ],
  "b": null
}"#;
        assert_eq!(text_of(value(sent, usize::MAX)), expected);
        for cut in 0..sent.len() {
            assert!(text_of(value(sent, cut)).ends_with(&format!("of {} B.", sent.len())));
        }
    }

    #[test]
    fn deep_json_does_not_grow_by_its_square() {
        let sent = "[".repeat(5000) + &"]".repeat(5000);
        assert!(text_of(value(sent.as_bytes(), usize::MAX)).len() < 30 * sent.len());
    }

    #[test]
    fn what_would_be_hidden_is_spelt_out() {
        let name = crate::api::escape(b"a\n\xac\xe2\x80\xae\xe6\x96\x87");
        assert_eq!(readable(&name), r"a\x0a\xac\xe2\x80\xae文");
        assert!(text_of(value(b"a\0\xff", 64)).starts_with("000000  61 00 ff  "));
    }
}
