//! The files of the LSM tree, from its own lists.
//!
//! The library writes a checksum of every file and checks none of them when it opens, where a damaged
//! list makes it delete sound tables. Nor do its errors name a file. So the lists are read here too.
//! Their layout is private to the library, which is why Cargo.toml names its exact version.
//!
//! ```text
//! current      version: u64 | XXH3-128 of the version's file | 0
//! v<version>   an archive whose section "tables" has: level count: u8, and for each a run count: u8,
//!              and for each a table count: u32, and for each id: u64 | 0 | XXH3-128 | sequence: u64
//! tables/<id>
//! ```

use std::io::{self, Read};
use std::path::Path;

use bytes::{Buf, TryGetError};
use fs_err as fs;
use xxhash_rust::xxh3::Xxh3;

use crate::storage::files::{self, damaged};

pub struct Inventory {
    version: String,
    /// Each table's path, with its checksum.
    tables: Vec<(String, u128)>,
}

impl Inventory {
    pub fn read(tree: &Path) -> io::Result<Self> {
        let current = tree.join("current");
        let bytes = fs::read(&current)?;
        let Ok::<[u8; 25], _>([fields @ .., 0]) = bytes.try_into() else {
            return Err(damaged(&current, "it does not name a version"));
        };
        let mut fields = &fields[..];
        let version = format!("v{}", fields.get_u64_le());
        let path = tree.join(&version);
        check(&path, fields.get_u128_le()).map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("{error}; or else {} is damaged", current.display()),
            )
        })?;

        let archive = sfa::Reader::new(&path).map_err(|error| damaged(&path, error))?;
        let section =
            archive.toc().section(b"tables").ok_or_else(|| damaged(&path, "it lists no tables"))?;
        let mut list = Vec::new();
        section.reader(&path)?.read_to_end(&mut list)?;
        Ok(Self { version, tables: tables(&list).map_err(|error| damaged(&path, error))? })
    }

    pub fn check_tables(&self, tree: &Path) -> io::Result<()> {
        self.tables.iter().try_for_each(|(table, checksum)| check(&tree.join(table), *checksum))
    }

    /// Relative to the tree.
    pub fn into_paths(self) -> impl Iterator<Item = String> {
        self.tables.into_iter().map(|(path, _)| path).chain([self.version, "current".into()])
    }
}

fn tables(mut list: &[u8]) -> Result<Vec<(String, u128)>, TryGetError> {
    let mut tables = Vec::new();
    for _level in 0..list.try_get_u8()? {
        for _run in 0..list.try_get_u8()? {
            for _table in 0..list.try_get_u32_le()? {
                let id = list.try_get_u64_le()?;
                let _ = list.try_get_u8()?;
                let checksum = list.try_get_u128_le()?;
                let _ = list.try_get_u64_le()?;
                tables.push((format!("tables/{id}"), checksum));
            }
        }
    }
    Ok(tables)
}

fn check(path: &Path, checksum: u128) -> io::Result<()> {
    let mut hasher = Xxh3::new();
    files::read_through(path, |piece| hasher.update(piece))?;
    if hasher.digest128() == checksum {
        Ok(())
    } else {
        Err(damaged(path, "its checksum does not match"))
    }
}
