//! CSV text as records of cells.
//!
//! `csv_core` parses. It is driven cell by cell, since the `csv` crate does not say which cells had
//! quotes, does not bound a record, and lets a quote that is never closed swallow the file.

use std::io::BufRead;

use anyhow::{Result, bail, ensure};
use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use super::cell::{Cell, Kind};
use super::row::{COLUMNS_MAX, NOT_UTF8, ROW_BYTES_MAX};
use crate::cli::files::escapes::unescape_formula;

const CHUNK_BYTES: usize = 8192;

pub struct Records<R> {
    text: R,
    parser: Reader,
    line: u64,
    last_byte: u8,
    /// The cell that is being read, as it is in the file and as it was meant.
    raw: Vec<u8>,
    parsed: Vec<u8>,
    chunk: Vec<u8>,
    is_verbatim: bool,
    /// Whether spaces after a delimiter are only layout.
    pub skips_padding: bool,
    pub has_seen_padding: bool,
}

impl<R: BufRead> Records<R> {
    /// `text` starts at `line`.
    pub fn new(text: R, line: u64, delimiter: u8, is_verbatim: bool) -> Self {
        Self {
            text,
            parser: ReaderBuilder::new().delimiter(delimiter).build(),
            line,
            last_byte: 0,
            raw: Vec::new(),
            parsed: Vec::new(),
            chunk: vec![0; CHUNK_BYTES],
            is_verbatim,
            skips_padding: false,
            has_seen_padding: false,
        }
    }

    /// Fills `cells` with the next record that is not blank, and returns its first line.
    pub fn next(&mut self, cells: &mut Vec<Cell>) -> Result<Option<u64>> {
        loop {
            self.skip(b"\r\n")?;
            if self.text.fill_buf()?.is_empty() {
                return Ok(None);
            }
            let line = self.line;
            self.read_record(cells)?;
            if !cells.iter().all(|cell| cell.trimmed().is_empty()) {
                return Ok(Some(line));
            }
        }
    }

    fn read_record(&mut self, cells: &mut Vec<Cell>) -> Result<()> {
        let mut room = ROW_BYTES_MAX;
        for index in 0..COLUMNS_MAX {
            if index > 0 && self.skips_padding {
                self.has_seen_padding |= self.skip(b" ")?;
            }
            if index == cells.len() {
                cells.push(Cell::default());
            }
            let line = self.line;
            let is_last = self
                .read_cell(&mut cells[index], room)
                .map_err(|error| error.context(format!("line {line}, column {}", index + 1)))?;
            room -= self.raw.len();
            if is_last {
                cells.truncate(index + 1);
                return Ok(());
            }
        }
        bail!("line {} has over {COLUMNS_MAX} cells", self.line)
    }

    /// Returns whether the cell ends its record.
    fn read_cell(&mut self, cell: &mut Cell, room: usize) -> Result<bool> {
        self.raw.clear();
        self.parsed.clear();
        let (is_last, has_ending) = loop {
            let input = self.text.fill_buf()?;
            let (result, read, written) = self.parser.read_field(input, &mut self.chunk);
            self.raw.extend(&input[..read]);
            self.parsed.extend(&self.chunk[..written]);
            self.consume(read)?;
            ensure!(
                self.raw.len() <= room,
                "the row has over {ROW_BYTES_MAX} bytes. Is a quote left open?"
            );
            match result {
                ReadFieldResult::InputEmpty | ReadFieldResult::OutputFull => {}
                ReadFieldResult::Field { record_end } => break (record_end, read > 0),
                ReadFieldResult::End => break (true, false),
            }
        };
        let raw = &self.raw[..self.raw.len() - usize::from(has_ending)];
        cell.kind = if raw.starts_with(b"\"") { Kind::Quoted } else { Kind::Bare };
        if cell.kind == Kind::Quoted {
            let quotes = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte == b'"').count();
            let closed = raw.trim_ascii_end();
            ensure!(
                closed.ends_with(b"\"") && quotes(raw) == 2 + 2 * quotes(&self.parsed),
                "the quote that opens this cell does not close at its end. Within quotes, write \
                 a quote twice"
            );
            self.parsed.truncate(self.parsed.len() - (raw.len() - closed.len()));
        }
        let Ok(text) = str::from_utf8(&self.parsed) else { bail!(NOT_UTF8) };
        let text = if self.skips_padding && cell.kind == Kind::Bare { text.trim() } else { text };
        cell.text.clear();
        // Otherwise each column would keep the room of its largest cell.
        cell.text.shrink_to(CHUNK_BYTES);
        cell.text.push_str(if self.is_verbatim { text } else { unescape_formula(text) });
        Ok(is_last)
    }

    /// Goes past any of these bytes, and returns whether there was one.
    fn skip(&mut self, bytes: &[u8]) -> Result<bool> {
        let mut has_skipped = false;
        while self.text.fill_buf()?.first().is_some_and(|byte| bytes.contains(byte)) {
            self.consume(1)?;
            has_skipped = true;
        }
        Ok(has_skipped)
    }

    fn consume(&mut self, length: usize) -> Result<()> {
        for &byte in &self.text.fill_buf()?[..length] {
            self.line += u64::from(byte == b'\r' || byte == b'\n' && self.last_byte != b'\r');
            self.last_byte = byte;
        }
        self.text.consume(length);
        Ok(())
    }
}
