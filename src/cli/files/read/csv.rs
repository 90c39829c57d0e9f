//! A CSV file as rows under a header.

use std::io::{BufRead, Cursor, Read};

use anyhow::{Result, bail, ensure};

use super::cell::Cell;
use super::lines::read_line;
use super::records::Records;
use super::row::{HEADER_HINT, Row, Visit};

#[derive(clap::Args)]
pub struct Dialect {
    /// What parts a CSV file's cells [default: the comma, semicolon, tab or bar of the header]
    #[arg(long, global = true, value_name = "CHARACTER", value_parser = delimiter)]
    delimiter: Option<u8>,

    /// The names of the columns, for a CSV file with no header
    #[arg(long, global = true, value_name = "A,B,…", value_delimiter = ',')]
    columns: Vec<String>,
}

impl Dialect {
    pub fn is_given(&self) -> bool {
        self.delimiter.is_some() || !self.columns.is_empty()
    }
}

fn delimiter(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => bail!("give one ASCII character, or \"tab\""),
    }
}

/// The delimiter that this line has most of outside quotes. The comma wins a tie.
fn delimiter_of(line: &[u8]) -> u8 {
    let unquoted = || line.split(|&byte| byte == b'"').step_by(2).flatten();
    let count = |delimiter: &u8| unquoted().filter(|&byte| byte == delimiter).count();
    b"|\t;,".iter().copied().max_by_key(count).unwrap_or(b',')
}

/// `row.line` is the line at which `text` starts.
pub fn read(mut text: impl BufRead, dialect: &Dialect, mut row: Row, visit: Visit) -> Result<()> {
    let mut delimiter = dialect.delimiter;
    let mut first = Vec::new();
    while read_line(&mut text, row.line, &mut first)? {
        match first.trim_ascii() {
            [] => {}
            // Excel's way to state the delimiter.
            [b's', b'e', b'p', b'=', ..] if first.len() <= 7 => {
                delimiter = delimiter.or(first.get(4).copied());
            }
            _ => break,
        }
        row.line += 1;
    }
    check_is_csv(&first, row.line)?;
    let is_one_column = dialect.columns.len() == 1;
    let delimiter = delimiter.unwrap_or(if is_one_column { b',' } else { delimiter_of(&first) });
    let text = Cursor::new(first).chain(text);
    let mut records = Records::new(text, row.line, delimiter, row.is_verbatim);

    let mut header = Vec::new();
    row.has_header = true;
    row.names = dialect.columns.clone();
    if row.names.is_empty() {
        // A header with spaces after its delimiters shows that the rows have them too.
        records.skips_padding = !row.is_verbatim && delimiter != b' ';
        ensure!(records.next(&mut header)?.is_some(), "the file is empty, with not even a header");
        records.skips_padding = records.has_seen_padding;
        row.names = header.iter().map(|cell| cell.trimmed().into()).collect();
        while row.names.last().is_some_and(String::is_empty) {
            row.names.pop();
        }
    }
    while let Some(line) = records.next(&mut row.cells)? {
        row.line = line;
        if !is_header_again(&row.cells, &header) {
            visit(fit(&mut row).map(|()| &row))?;
        }
    }
    Ok(())
}

fn check_is_csv(first: &[u8], line: u64) -> Result<()> {
    ensure!(
        !first.starts_with(b"PK\x03\x04") && !first.starts_with(b"\x1f\x8b"),
        "this is a workbook or a compressed file. Save it as CSV, or unpack it into a pipe"
    );
    ensure!(
        !first.iter().take(2).any(|&byte| byte == 0),
        "line {line} has a zero byte, so this is not UTF-8 text. For UTF-16, give --encoding utf-16le"
    );
    ensure!(
        !matches!(first.trim_ascii(), [b'{' | b'['] | [b'{', b'"' | b' ', ..] | [b'[', b'{', ..]),
        "line {line} looks like JSON. Give --format jsonl, json or geojson"
    );
    Ok(())
}

/// Files that were joined with `cat` have a header each. A file's first bytes may be a byte-order mark.
fn is_header_again(cells: &[Cell], header: &[Cell]) -> bool {
    let is_same = |(cell, name): (&Cell, &Cell)| {
        cell.kind == name.kind && cell.trimmed().trim_start_matches('\u{feff}') == name.trimmed()
    };
    cells.len() == header.len() && cells.iter().zip(header).all(is_same)
}

/// Drops the empty cells that spreadsheets leave at the end, and checks that the rest have names.
fn fit(row: &mut Row) -> Result<()> {
    while row.cells.len() > row.names.len() && row.cells.last().is_some_and(Cell::is_blank) {
        row.cells.pop();
    }
    let found = row.cells.len();
    let expected = row.names.len();
    let counts = format_args!("the row has {found} cells, and the header {expected}");
    if found < expected {
        Err(row.fault_at(found, counts))
    } else if found > expected {
        let hint = "A cell that holds the delimiter needs quotes";
        Err(row.fault_at(expected, format_args!("{counts}. {hint}. {HEADER_HINT}")))
    } else {
        Ok(())
    }
}
