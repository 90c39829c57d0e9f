//! Bitmaps, HyperLogLogs and ID maps as records.

use anyhow::{Result, bail};
use base64::prelude::*;

use super::record::{Key, Source, Value, Visit};
use crate::api::*;
use crate::cli::files::own_columns::{BIT, SKETCH};
use crate::structures::hyperloglog::{self, MAX_BYTES};

const PAGE_ITEMS: u64 = 32_768;

pub struct Bits<'a> {
    key: &'a Key,
    id_map: Option<&'a str>,
    /// The string's last bit, if its last byte is zero. Its length would be lost otherwise.
    clear_end: Option<u64>,
}

impl<'a> Bits<'a> {
    pub fn new(key: &'a Key, id_map: Option<&'a str>) -> Result<Self> {
        let last = key.call(GetBytesRequest { key: key.name.clone(), start: -1, end: None })?;
        let clear_end = (id_map.is_none() && last.data == [0]).then(|| last.length() * 8 - 1);
        Ok(Self { key, id_map, clear_end })
    }
}

impl Source for Bits<'_> {
    fn read(&self, visit: Visit) -> Result<()> {
        // First, so that it cannot undo a bit that is set during the export.
        if let Some(offset) = self.clear_end {
            visit(vec![("offset".into(), Value::number(offset)), (BIT.into(), Value::number(0))])?;
        }
        let mut next = Some(0);
        while let Some(start) = next {
            let page = self.key.call(ListBitsRequest {
                source: Some(list_bits_request::Source::Key(self.key.name.clone())),
                start,
                limit: PAGE_ITEMS,
                id_map: self.id_map.unwrap_or_default().into(),
                ..Default::default()
            })?;
            if let (Some(id_map), Some(offset)) = (self.id_map, page.offsets.first()) {
                bail!(
                    "bit {offset} is set, and has no ID in {}. Leave out --id-map",
                    Quoted(id_map)
                );
            }
            for offset in page.offsets {
                visit(vec![("offset".into(), Value::number(offset))])?;
            }
            for id in page.ids {
                visit(vec![("id".into(), Value::name(id))])?;
            }
            next = page.next_start;
        }
        Ok(())
    }

    fn header(&mut self) -> Result<Vec<String>> {
        let first = if self.id_map.is_some() { "id" } else { "offset" };
        Ok([first].into_iter().chain(self.clear_end.map(|_| BIT)).map(String::from).collect())
    }
}

pub struct Sketch(hyperloglog::Sketch);

impl Sketch {
    /// `None` if the string is no HyperLogLog.
    pub fn read(key: &Key) -> Result<Option<Self>> {
        let end = Some(MAX_BYTES as i64);
        let start = key.call(GetBytesRequest { key: key.name.clone(), start: 0, end })?;
        Ok(hyperloglog::Sketch::from_bytes(&start.data).ok().map(Self))
    }
}

impl Source for Sketch {
    fn read(&self, visit: Visit) -> Result<()> {
        visit(vec![
            ("count".into(), Value::number(self.0.count())),
            (SKETCH.into(), Value::Text(BASE64_STANDARD.encode(self.0.as_bytes()))),
        ])
    }

    fn header(&mut self) -> Result<Vec<String>> {
        Ok(vec!["count".into(), SKETCH.into()])
    }
}

pub struct Ids<'a>(pub &'a Key);

impl Source for Ids<'_> {
    fn read(&self, visit: Visit) -> Result<()> {
        let mut next = Some(0);
        while let Some(start) = next {
            let page = self.0.call(ListIdsRequest {
                key: self.0.name.clone(),
                start,
                limit: PAGE_ITEMS,
            })?;
            for (offset, id) in (start..).zip(page.ids) {
                visit(vec![
                    ("id".into(), Value::name(id)),
                    ("offset".into(), Value::number(offset)),
                ])?;
            }
            next = page.next_start;
        }
        Ok(())
    }

    fn header(&mut self) -> Result<Vec<String>> {
        Ok(vec!["id".into(), "offset".into()])
    }
}
