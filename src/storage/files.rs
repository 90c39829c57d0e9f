//! The few file operations whose order decides what a power cut leaves.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use fs_err as fs;

pub fn damaged(path: &Path, fault: impl Display) -> io::Error {
    let message = format!("{} is damaged: {fault}", path.display());
    io::Error::new(io::ErrorKind::InvalidData, message)
}

/// Makes the directory's new and renamed entries durable.
pub fn sync_directory(path: &Path) -> io::Result<()> {
    fs::File::open(path)?.sync_all()
}

/// After a crash, the file has either its old contents or the new.
pub fn replace(directory: &Path, name: &str, contents: &[u8]) -> io::Result<()> {
    let draft = directory.join(format!("{name}.new"));
    let mut file = fs::File::create(&draft)?;
    file.write_all(contents)?;
    file.sync_all()?;
    fs::rename(draft, directory.join(name))?;
    sync_directory(directory)
}

/// The numbers of the files named `<number>.<extension>`, in rising order.
pub fn numbered(directory: &Path, extension: &str) -> io::Result<Vec<u64>> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(directory)? {
        let name = entry?.file_name();
        if let Some((stem, suffix)) = name.to_str().and_then(|name| name.split_once('.'))
            && suffix == extension
        {
            numbers.extend(stem.parse::<u64>());
        }
    }
    numbers.sort_unstable();
    Ok(numbers)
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
