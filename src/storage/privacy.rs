//! Keeping the machine's other users out of the files, where no token is asked for.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use fs_err as fs;
use rustix::fs::Mode;

/// The permissions of the group and of everyone else.
const OTHERS: u32 = 0o077;

/// Has every file that this process creates from now on be its owner's alone.
pub fn create_files_private() {
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
}

/// Takes others' permissions from a file or a directory. Only its owner may, so one that was
/// shared with this process through a group is reported and left.
pub(super) fn make_private(path: &Path) -> io::Result<()> {
    let mode = fs::metadata(path)?.permissions().mode();
    if mode & OTHERS != 0
        && let Err(error) = fs::set_permissions(path, Permissions::from_mode(mode & !OTHERS))
    {
        tracing::warn!(%error, "other users of this machine may be able to read the data");
    }
    Ok(())
}

/// The same for all that a directory holds. A link is not followed further than its target.
pub(super) fn make_tree_private(directory: &Path) -> io::Result<()> {
    make_private(directory)?;
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            make_tree_private(&entry.path())?;
        } else {
            make_private(&entry.path())?;
        }
    }
    Ok(())
}
