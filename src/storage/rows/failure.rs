//! The library's errors, which name no file.

use std::io;
use std::path::Path;

use crate::storage::files::damaged;

pub fn failure(path: &Path, error: lsm_tree::Error) -> io::Error {
    match error {
        lsm_tree::Error::Io(error) => {
            io::Error::new(error.kind(), format!("{}: {error}", path.display()))
        }
        other => damaged(path, other),
    }
}
