//! Lines that end in LF, CRLF or CR.

use std::io::BufRead;

use anyhow::{Result, ensure};

use super::row::ROW_BYTES_MAX;

/// Puts line `number` into `line`, with its ending. Returns whether there was one.
pub fn read_line(text: &mut impl BufRead, number: u64, line: &mut Vec<u8>) -> Result<bool> {
    line.clear();
    loop {
        let buffer = text.fill_buf()?;
        let end = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
        let length = end.map_or(buffer.len(), |end| end + 1);
        line.extend(&buffer[..length]);
        text.consume(length);
        ensure!(line.len() <= ROW_BYTES_MAX, "line {number} has over {ROW_BYTES_MAX} bytes");
        if line.ends_with(b"\r") && text.fill_buf()?.starts_with(b"\n") {
            line.push(b'\n');
            text.consume(1);
        }
        if end.is_some() || length == 0 {
            return Ok(!line.is_empty());
        }
    }
}
