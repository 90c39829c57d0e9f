//! When two replies agree. Each allowance is for the clock, or for a difference in `docs/redis.md`.

use super::phrases;
use super::script::Command;
use crate::support::Frame::{self, Bulk, Line, List};

/// Times that differ by less than this are the same moment on two clocks.
const CLOCK_MS: i64 = 100_000;

fn items(frame: &mut Frame) -> &mut [Frame] {
    match frame {
        List(_, items) => items,
        _ => &mut [],
    }
}

fn number(frame: &Frame) -> Option<f64> {
    match frame {
        Line(',', text) => text.parse().ok(),
        Bulk(bytes) => str::from_utf8(bytes).ok()?.parse().ok(),
        _ => None,
    }
}

fn error_code(frame: &Frame) -> Option<&str> {
    match frame {
        Line('-', error) => error.split(' ').next(),
        _ => None,
    }
}

/// Marks an integer as a time, unless it is one of the small numbers that stand for none.
fn mark_time(frame: &mut Frame) {
    if let Line(kind @ ':', number) = frame
        && !number.starts_with('-')
    {
        *kind = 't';
    }
}

fn mark_column(rows: &mut Frame, column: usize) {
    items(rows).iter_mut().filter_map(|row| items(row).get_mut(column)).for_each(mark_time);
}

fn normalise_xinfo(frame: &mut Frame) {
    let items = items(frame);
    items.iter_mut().for_each(normalise_xinfo);
    for [name, value] in items.as_chunks_mut().0 {
        match name.json().as_str().unwrap_or_default() {
            "radix-tree-keys" | "radix-tree-nodes" => *value = Line(':', "0".into()),
            "idle" | "inactive" | "seen-time" | "active-time" => mark_time(value),
            "lag" if value.json().as_u64().is_none() => *value = Line('?', String::new()),
            "pending" => {
                let width = self::items(value).first_mut().map_or(2, |row| self::items(row).len());
                mark_column(value, width - 2);
            }
            _ => {}
        }
    }
}

fn normalise(name: &str, has: impl Fn(&str) -> bool, reply: &mut Frame) {
    match name {
        "TTL" | "PTTL" | "EXPIRETIME" | "PEXPIRETIME" => mark_time(reply),
        "XINFO" => normalise_xinfo(reply),
        "XPENDING" => mark_column(reply, 2),
        "XREADGROUP" => {
            let is_map = matches!(reply, List('%', _));
            for stream in items(reply) {
                match is_map {
                    true => mark_column(stream, 2),
                    false => items(stream).iter_mut().for_each(|entries| mark_column(entries, 2)),
                }
            }
        }
        "SCAN" => items(reply).iter_mut().for_each(|keys| items(keys).sort()),
        "KEYS" => items(reply).sort(),
        "ZSCAN" => items(reply).iter_mut().for_each(|it| items(it).as_chunks_mut::<2>().0.sort()),
        // Redis keeps its last count in these bytes of a sketch.
        "GET"
            if let Bulk(bytes) = reply
                && bytes.starts_with(b"HYLL") =>
        {
            bytes[8..16].fill(0)
        }
        _ if name.starts_with("GEOSEARCH") || name.starts_with("GEORADIUS") => {
            if has("ANY") {
                items(reply).fill(Bulk(Vec::new()));
            } else if !["ASC", "DESC", "COUNT"].into_iter().any(has) {
                items(reply).sort();
            }
        }
        _ => {}
    }
}

/// With a `tolerance`, numbers are compared as numbers.
fn same(theirs: &Frame, ours: &Frame, tolerance: Option<f64>) -> bool {
    match (theirs, ours) {
        _ if theirs == ours => true,
        (List(a, theirs), List(b, ours)) => {
            let mut pairs = theirs.iter().zip(ours);
            a == b && theirs.len() == ours.len() && pairs.all(|(a, b)| same(a, b, tolerance))
        }
        (Line('-', theirs), Line('-', ours)) => phrases::are_alike(theirs, ours),
        (Line('t', a), Line('t', b)) => {
            (a.parse::<i64>().unwrap() - b.parse::<i64>().unwrap()).abs() < CLOCK_MS
        }
        (Line('?', _), Line(':', _)) => true,
        _ if let Some(tolerance) = tolerance
            && let Some((a, b)) = number(theirs).zip(number(ours)) =>
        {
            a == b || (a - b).abs() <= tolerance * a.abs().max(1.0)
        }
        _ => false,
    }
}

pub fn agree(command: &Command, mut theirs: Frame, mut ours: Frame) -> bool {
    let name = str::from_utf8(&command.words[0]).unwrap();
    let has = |word: &str| command.words.iter().any(|it| it.eq_ignore_ascii_case(word.as_bytes()));
    // Fourfold checks arguments first, where Redis may look at the key and stop there.
    if error_code(&ours) == Some("ERR") {
        let stops_at_a_missing_key = command.is_mangled
            && ["XACK", "XACKDEL", "XDEL", "XDELEX", "GEOSEARCH"].contains(&name)
            && ["0", "[]", "[-1,-1]"].contains(&theirs.json().to_string().as_str());
        let stops_at_a_wrong_key = matches!(&theirs, Line('-', it) if phrases::is_about_a_key(it));
        if (stops_at_a_missing_key || stops_at_a_wrong_key) && is_refused_unseen(command) {
            return true;
        }
    }
    normalise(name, has, &mut theirs);
    normalise(name, has, &mut ours);
    // Redis's digits are not always the shortest, and a distance's last bits depend on its libm.
    let tolerance = if has("distances") { 1e-9 } else { 0.0 };
    let has_numbers = name.starts_with("GEO") || name.starts_with('Z');
    same(&theirs, &ours, has_numbers.then_some(tolerance))
}

/// Whether Fourfold refuses the command whatever its keys hold.
fn is_refused_unseen(command: &Command) -> bool {
    let words: Vec<&[u8]> = command.words.iter().map(Vec::as_slice).collect();
    let checked = fourfold::redis::translate(&words)
        .map(|plan| fourfold::engine::validate(&plan.command, 1 << 20));
    !matches!(checked, Ok(Ok(())))
}
