//! The kinds of file.

use std::path::Path;

#[derive(Clone, Copy, Debug, Eq, PartialEq, clap::ValueEnum)]
pub enum Format {
    Csv,
    /// An object on each line
    #[value(alias = "ndjson")]
    Jsonl,
    /// An array of objects
    Json,
    /// A FeatureCollection
    Geojson,
}

impl Format {
    /// The format that a file's name gives. With no such name it is CSV.
    pub fn of(path: &Path) -> Self {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        match extension.to_str() {
            Some("jsonl" | "ndjson") => Self::Jsonl,
            Some("json") => Self::Json,
            Some("geojson" | "geojsonl" | "geojsons") => Self::Geojson,
            _ => Self::Csv,
        }
    }
}
