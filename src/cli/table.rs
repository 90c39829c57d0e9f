//! Text for a terminal, on which nothing that a user stored can act.

use comfy_table::{CellAlignment, Table, presets};
use console::truncate_str;

/// A name with every character visible, as it would be written between double quotes.
pub fn name(text: &str) -> String {
    if text.is_empty() { "\"\"".into() } else { text.escape_debug().to_string() }
}

/// As `name`, but quotes and backslashes stay as they are, so that JSON can be read.
pub fn prose(text: &str) -> String {
    const PLAIN: [char; 3] = ['"', '\'', '\\'];
    let mut shown = String::with_capacity(text.len());
    for piece in text.split_inclusive(PLAIN) {
        let escaped = piece.strip_suffix(PLAIN).unwrap_or(piece);
        shown.extend(escaped.escape_debug());
        shown += &piece[escaped.len()..];
    }
    shown
}

pub fn cut(text: &str, columns: usize) -> String {
    truncate_str(text, columns, "…").into()
}

/// The columns for which `is_number` holds are aligned to the right.
pub fn table<Row: IntoIterator<Item = String>>(
    header: &[impl AsRef<str>],
    is_number: impl Fn(usize) -> bool,
    rows: impl Iterator<Item = Row>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.iter().map(AsRef::as_ref));
    table.add_rows(rows.map(Vec::from_iter));
    for column in table.column_iter_mut().filter(|it| is_number(it.index)) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table.trim_fmt()
}
