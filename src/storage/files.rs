//! The few file operations whose order decides what a power cut leaves.

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use fs_err as fs;

use super::privacy::make_private;
use super::shortage::{lasting, with_descriptor};

pub fn damaged(path: &Path, fault: impl Display) -> io::Error {
    let message = format!("{} is damaged: {fault}", path.display());
    io::Error::new(io::ErrorKind::InvalidData, message)
}

/// Waits for a descriptor, if the process has none left.
pub fn open(path: &Path) -> io::Result<fs::File> {
    with_descriptor(|| fs::File::open(path))
}

/// The same, for a file that is made or emptied.
pub fn create(path: &Path) -> io::Result<fs::File> {
    with_descriptor(|| fs::File::create(path))
}

/// Makes the directory's new and renamed entries durable.
pub fn sync_directory(path: &Path) -> io::Result<()> {
    open(path)?.sync_all().map_err(lasting)
}

/// After a crash, the file has either its old contents or the new.
pub fn replace(directory: &Path, name: &str, contents: &[u8]) -> io::Result<()> {
    let draft = directory.join(format!("{name}.new"));
    let mut file = create(&draft)?;
    file.write_all(contents)?;
    file.sync_all()?;
    drop(file);
    fs::rename(draft, directory.join(name))?;
    sync_directory(directory)
}

/// The copy is synced, and can be written to even if the original cannot.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let mut copy = fs::File::create_new(to)?;
    io::copy(&mut fs::File::open(from)?, &mut copy)?;
    copy.sync_all()
}

/// A new volume has this directory.
pub const LOST_AND_FOUND: &str = "lost+found";

/// Makes a private directory. Refuses one that has files, so that none is overwritten.
pub fn create_empty(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)?;
    if fs::read_dir(path)?.any(|entry| !entry.is_ok_and(|it| it.file_name() == LOST_AND_FOUND)) {
        return Err(io::Error::new(
            io::ErrorKind::DirectoryNotEmpty,
            format!("{} is not empty", path.display()),
        ));
    }
    make_private(path)
}

/// The size of the file system that holds this path.
pub fn disk_bytes(path: &Path) -> io::Result<u64> {
    let space = rustix::fs::statvfs(path)?;
    Ok(space.f_blocks * space.f_frsize)
}

pub fn free_bytes(path: &Path) -> io::Result<u64> {
    let space = rustix::fs::statvfs(path)?;
    Ok(space.f_bavail * space.f_frsize)
}

/// The directory need not exist.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    if fs::exists(path)? { with_descriptor(|| fs::remove_dir_all(path)) } else { Ok(()) }
}

/// The numbers in the names that `digits` finds one in, in rising order.
pub fn numbered(directory: &Path, digits: impl Fn(&str) -> Option<&str>) -> io::Result<Vec<u64>> {
    let mut numbers = Vec::new();
    for entry in with_descriptor(|| fs::read_dir(directory))? {
        numbers
            .extend(entry?.file_name().to_str().and_then(|name| digits(name)?.parse::<u64>().ok()));
    }
    numbers.sort_unstable();
    Ok(numbers)
}

/// Shows `take` a file's bytes, a piece at a time.
pub fn read_through(path: &Path, mut take: impl FnMut(&[u8])) -> io::Result<()> {
    let mut file = BufReader::with_capacity(256 << 10, open(path)?);
    while let piece @ [_, ..] = file.fill_buf()? {
        let len = piece.len();
        take(piece);
        file.consume(len);
    }
    Ok(())
}

/// Appends a checksum. The seed ties the bytes to their place, so sound ones from elsewhere fail.
pub fn seal(bytes: &mut Vec<u8>, seed: u32) {
    bytes.extend(checksum(bytes, seed).to_le_bytes());
}

/// The bytes before the checksum, if it matches.
pub fn unseal(sealed: &[u8], seed: u32) -> Option<&[u8]> {
    let (bytes, stored) = sealed.split_last_chunk()?;
    (checksum(bytes, seed).to_le_bytes() == *stored).then_some(bytes)
}

pub fn checksum(bytes: &[u8], seed: u32) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(seed);
    hasher.update(bytes);
    hasher.finalize()
}
