//! Putting a rewritten tree in the place of the old one, so that a crash leaves one of them whole.
//!
//! ```text
//! rows   rows.new              the old tree counts
//!        rows.new   rows.old   the new one counts
//! rows              rows.old   the same
//! ```

use std::io;
use std::path::{Path, PathBuf};

use fs_err as fs;

use crate::storage::files;
use crate::storage::shortage::lasting;

pub fn draft(tree: &Path) -> PathBuf {
    tree.with_extension("new")
}

fn replaced(tree: &Path) -> PathBuf {
    tree.with_extension("old")
}

/// Where the tree that counts is.
pub fn locate(tree: &Path) -> PathBuf {
    let is_midway = !tree.exists() && replaced(tree).exists() && draft(tree).exists();
    if is_midway { draft(tree) } else { tree.into() }
}

/// Makes the draft the tree that counts. Its files must be synced.
pub fn commit(tree: &Path) -> io::Result<()> {
    sync_parent(tree)?;
    rename(tree, &replaced(tree))?;
    settle(tree)
}

/// Ends a swap at whatever step it is, and deletes the tree that does not count.
pub fn settle(tree: &Path) -> io::Result<()> {
    if locate(tree) != tree {
        rename(&draft(tree), tree)?;
    }
    for other in [draft(tree), replaced(tree)] {
        if tree.exists() && other.exists() {
            // A process that was killed may have left its rename unsynced.
            sync_parent(tree)?;
            files::remove_tree(&other)?;
        }
    }
    Ok(())
}

fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to).map_err(lasting)?;
    sync_parent(to)
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), files::sync_directory)
}
