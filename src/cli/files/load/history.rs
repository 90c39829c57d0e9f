//! The checks of a row against those before it, in bounded memory.

use anyhow::Result;
use foldhash::HashSet;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::item::Item;
use crate::api::Quoted;
use crate::cli::files::read::Row;
use crate::structures::stream::EntryId;

const FENCE_NAMES_MAX: usize = 100_000;

#[derive(Default)]
pub struct History {
    /// The hash of the last entry's key, and its ID.
    last_entry: Option<(u64, EntryId)>,
    fence_names: HashSet<u128>,
}

impl History {
    pub fn check(&mut self, key: &str, item: &Item, row: &Row) -> Result<()> {
        match item {
            Item::Entry(entry) => {
                let Some(id) = EntryId::parse(&entry.id, 0) else { return Ok(()) };
                let key = xxh3_64(key.as_bytes());
                if let Some((_, last)) = self.last_entry.filter(|it| it.0 == key && it.1 >= id) {
                    return Err(row.fault(format_args!(
                        "the entry ID {} is not above the one before it, {}. Sort the file by ID",
                        id.to_text(),
                        last.to_text(),
                    )));
                }
                self.last_entry = Some((key, id));
            }
            Item::Fence { fence, .. } => {
                let name = xxh3_128_with_seed(fence.name.as_bytes(), xxh3_64(key.as_bytes()));
                if self.fence_names.contains(&name) {
                    return Err(row.fault(format_args!(
                        "an earlier fence is also named {}, and this would replace it. Give --name \
                         a column with no repeats",
                        Quoted(&fence.name),
                    )));
                }
                if self.fence_names.len() < FENCE_NAMES_MAX {
                    self.fence_names.insert(name);
                }
            }
            _ => {}
        }
        Ok(())
    }
}
