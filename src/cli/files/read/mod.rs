//! A file or a pipe of any format, as rows.

mod cell;
mod csv;
mod json;
mod lines;
mod records;
mod row;

use std::io::{self, BufReader, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::ProgressBar;

use super::format::Format;
pub use cell::{Cell, Kind, Object, compact};
pub use row::{Column, HEADER_HINT, Row, Visit};

const BUFFER_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Reading {
    /// [default: by the file's name, or else csv]
    #[arg(long, global = true)]
    format: Option<Format>,

    /// Such as windows-1252 or shift_jis [default: UTF-8, or what a byte-order mark says]
    #[arg(long, global = true, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,

    /// Leave out the first lines, such as a title above the header
    #[arg(long, global = true, value_name = "N", default_value_t = 0)]
    skip_lines: u64,

    /// Take names and IDs as they are, even those that look damaged, and keep apostrophes
    #[arg(long, global = true)]
    verbatim: bool,

    #[command(flatten)]
    dialect: csv::Dialect,
}

fn encoding(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(label.as_bytes()).context("no encoding has that name")
}

pub struct Input<'a> {
    flags: &'a Reading,
    file: std::fs::File,
    format: Format,
    /// Where the rows start and end, unless they come from a pipe.
    extent: Option<(u64, u64)>,
}

impl<'a> Input<'a> {
    /// The path "-" is standard input.
    pub fn open(path: &Path, flags: &'a Reading) -> Result<Self> {
        let mut file = match path.to_str() {
            Some("-") => io::stdin().as_fd().try_clone_to_owned()?.into(),
            _ => std::fs::File::from(fs_err::File::open(path)?),
        };
        let format = flags.format.unwrap_or_else(|| Format::of(path));
        ensure!(
            format == Format::Csv || !flags.dialect.is_given(),
            "--delimiter and --columns are only for CSV"
        );
        let metadata = file.metadata()?;
        ensure!(!metadata.is_dir(), "{path:?} is a directory");
        let extent =
            if metadata.is_file() { Some((file.stream_position()?, metadata.len())) } else { None };
        Ok(Self { flags, file, format, extent })
    }

    /// The size of an input that can be read more than once.
    pub fn bytes(&self) -> Option<u64> {
        self.extent.map(|(start, end)| end.saturating_sub(start))
    }

    /// Reads from the start. `is_geo` has GeoJSON's Features recognised in any JSON.
    pub fn read(&self, is_geo: bool, progress: &ProgressBar, visit: Visit) -> Result<()> {
        let mut file = &self.file;
        if let Some((start, _)) = self.extent {
            file.seek(SeekFrom::Start(start))?;
        }
        let decoded = DecodeReaderBytesBuilder::new()
            .encoding(self.flags.encoding.filter(|&it| it != encoding_rs::UTF_8))
            .bom_override(true)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(progress.wrap_read(file));
        let mut text = BufReader::with_capacity(BUFFER_BYTES, decoded);
        let mut row = Row { line: 1, is_verbatim: self.flags.verbatim, ..Row::default() };
        while row.line <= self.flags.skip_lines
            && lines::read_line(&mut text, row.line, &mut Vec::new())?
        {
            row.line += 1;
        }
        let has_features = is_geo || self.format == Format::Geojson;
        match self.format {
            Format::Csv => csv::read(text, &self.flags.dialect, row, visit),
            Format::Jsonl => json::Reader { row, has_features, visit }.read_lines(text),
            Format::Json | Format::Geojson => {
                json::Reader { row, has_features, visit }.read_documents(text)
            }
        }
    }
}
