//! Directories, for the tests that take them apart.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use walkdir::WalkDir;

/// In memory, for tests that open thousands of directories and need no real sync.
pub fn quick_directory() -> TempDir {
    TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap()
}

/// Relative to the directory, in order.
pub fn files_in(directory: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(directory).sort_by_file_name().into_iter().flatten();
    entries
        .filter(|it| it.file_type().is_file())
        .map(|it| it.path().strip_prefix(directory).unwrap().into())
        .collect()
}

pub fn copy_tree(from: &Path) -> TempDir {
    let copy = quick_directory();
    for entry in WalkDir::new(from).into_iter().map(Result::unwrap) {
        let to = copy.path().join(entry.path().strip_prefix(from).unwrap());
        if entry.file_type().is_dir() {
            fs::create_dir_all(to)
        } else {
            fs::copy(entry.path(), to).map(drop)
        }
        .unwrap();
    }
    copy
}
