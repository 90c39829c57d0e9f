//! `fourfold export`: writes a key to a file, a page at a time, in a form that `load` reads back.

mod fences;
mod members;
mod output;
mod record;
mod streams;
mod strings;
mod writer;

use std::io::BufWriter;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::format::Format;
use super::retry::Retry;
use crate::api::{GeoServiceCountRequest, KeyType, ListFencesRequest, Quoted, TypeRequest};
use crate::cli::target::Target;
use fences::Fences;
use members::Members;
use output::Output;
use record::{Key, Source};
use streams::Entries;
use strings::{Bits, Ids, Sketch};
use writer::Writer;

#[derive(clap::Args)]
pub struct Flags {
    key: String,

    /// The file, or - for standard output
    #[arg(default_value = "-")]
    file: PathBuf,

    /// [default: by the file's name, or else csv]
    #[arg(long)]
    format: Option<Format>,

    /// Write a bitmap's IDs, from this ID map, and not its offsets
    #[arg(long, value_name = "KEY", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id_map: Option<String>,

    /// Write a geo set's fences, and not its members
    #[arg(long)]
    fences: bool,

    #[command(flatten)]
    retry: Retry,

    #[command(flatten)]
    target: Target,
}

pub fn run(flags: Flags) -> Result<ExitCode> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let remote = runtime.block_on(flags.target.connect())?;
    let key = Key { name: flags.key.clone(), runtime, remote, retry: flags.retry };
    let format = flags.format.unwrap_or_else(|| Format::of(&flags.file));
    let (family, mut source) = choose(&key, &flags, format)?;

    let output = Output::create(&flags.file, &key.runtime)?;
    let is_terminal = output.is_terminal();
    let progress = if is_terminal { ProgressBar::hidden() } else { ProgressBar::no_length() }
        .with_style(ProgressStyle::with_template("exporting {spinner} {human_pos} rows")?)
        .with_finish(ProgressFinish::AndClear);
    progress.tick();
    let header = if format == Format::Csv { source.header()? } else { Vec::new() };
    let mut writer = Writer::start(BufWriter::new(&output.file), format, header, is_terminal)?;
    source.read(&mut |record| {
        progress.inc(1);
        writer.write(record)
    })?;
    let rows = writer.rows;
    writer.finish()?;
    // The pages of a key that has gone are empty, which looks like their end.
    let exists = key.call(TypeRequest { key: key.name.clone() })?.r#type() != KeyType::Unspecified;
    ensure!(exists, "the key was deleted during the export");
    output.finish()?;
    progress.finish_and_clear();
    if flags.file.as_os_str() != "-" {
        let rows = if rows == 1 { "1 row".into() } else { format!("{rows} rows") };
        eprintln!("{rows} exported, for `fourfold load {family}`");
    }
    Ok(ExitCode::SUCCESS)
}

/// The source of the key's rows, and the family under which `load` reads them.
fn choose<'a>(
    key: &'a Key,
    flags: &'a Flags,
    format: Format,
) -> Result<(&'static str, Box<dyn Source + 'a>)> {
    let name = || key.name.clone();
    let kind = key.call(TypeRequest { key: name() })?.r#type();
    if kind != KeyType::Unspecified {
        ensure!(kind == KeyType::Geo || !flags.fences, "--fences is only for a geo set");
        ensure!(kind == KeyType::Geo || format != Format::Geojson, "GeoJSON is only for a geo set");
        ensure!(kind == KeyType::String || flags.id_map.is_none(), "--id-map is only for a bitmap");
    }
    Ok(match kind {
        KeyType::Unspecified => bail!("there is no key {}", Quoted(&key.name)),
        KeyType::String => match (Sketch::read(key)?, flags.id_map.as_deref()) {
            (Some(sketch), None) => ("sketch", Box::new(sketch)),
            (_, id_map) => ("bits", Box::new(Bits::new(key, id_map)?)),
        },
        KeyType::IdMap => ("ids", Box::new(Ids(key))),
        KeyType::Stream => ("stream", Box::new(Entries::new(key)?)),
        KeyType::Geo if flags.fences => ("fences", Box::new(Fences(key))),
        KeyType::Geo => {
            let has_members = key.call(GeoServiceCountRequest { key: name() })?.count() > 0;
            ensure!(has_members, "the key has only fences. To write them, give --fences");
            if !key.call(ListFencesRequest { key: name(), ..Default::default() })?.fences.is_empty()
            {
                eprintln!("the key also has fences, which --fences writes");
            }
            ("members", Box::new(Members { key, has_geometry: format == Format::Geojson }))
        }
    })
}
