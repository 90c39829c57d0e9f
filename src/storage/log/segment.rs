//! One file of the log. Its header is little-endian, and checksummed with the file's number.
//!
//! ```text
//! first index: u64 | file length: u64 | salt: u32 | CRC: u32 | zeros up to 4 KiB | frames
//! ```
//!
//! The file has its full length from the start, so one that was cut short is known to be damaged.
//! The header has a page to itself, so a torn write of the first frame cannot reach it.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut};
use fs_err::os::unix::fs::FileExt;
use fs_err::{self as fs, File};

use super::spare::Spare;
use crate::storage::files::{self, damaged};
use crate::storage::shortage::{is_out_of_space, with_descriptor};

const SUFFIX: &str = ".log";
const HEADER_BYTES: usize = 24;
pub const FRAMES_OFFSET: u64 = 4096;

/// A sync that has to allocate a block also writes the file's metadata, and takes twice as long. So
/// these go ahead of small frames. Large ones would lose more by being written twice.
static ZEROS: [u8; 256 << 10] = [0; _];

pub fn path(directory: &Path, number: u64) -> PathBuf {
    directory.join(format!("{number:010}{SUFFIX}"))
}

pub fn numbers(directory: &Path) -> io::Result<Vec<u64>> {
    files::numbered(directory, |name| name.strip_suffix(SUFFIX))
}

pub struct SegmentWriter {
    file: Arc<File>,
    salt: u32,
    offset: u64,
    /// How far frames or zeros have been written.
    filled: u64,
    len: u64,
}

impl SegmentWriter {
    /// Durably creates a segment with room for `capacity` bytes of frames.
    pub fn create(
        directory: &Path,
        number: u64,
        first_index: u64,
        capacity: u64,
        spare: Option<&Spare>,
    ) -> io::Result<Self> {
        let salt = RandomState::new().hash_one(number) as u32;
        let len = FRAMES_OFFSET + capacity;
        let mut header = Vec::new();
        header.put_u64_le(first_index);
        header.put_u64_le(len);
        header.put_u32_le(salt);
        files::seal(&mut header, number as u32);

        let path = path(directory, number);
        let is_reused = spare.map_or(Ok(false), |spare| spare.reuse(&path, len))?;
        let file = with_descriptor(|| {
            fs::OpenOptions::new().write(true).create(true).truncate(!is_reused).open(&path)
        })?;
        file.set_len(len)?;
        file.write_all_at(&header, 0)?;
        file.sync_all()?;
        files::sync_directory(directory)?;
        let offset = FRAMES_OFFSET;
        Ok(Self {
            file: Arc::new(file),
            salt,
            offset,
            filled: if is_reused { len } else { offset },
            len,
        })
    }

    pub fn salt(&self) -> u32 {
        self.salt
    }

    pub fn has_room_for(&self, frame_bytes: usize) -> bool {
        self.offset + frame_bytes as u64 <= self.len
    }

    /// If the disk is full, the same frame can be written again.
    pub fn write(&mut self, frame: &[u8], may_pad: bool) -> io::Result<()> {
        self.file.write_all_at(frame, self.offset)?;
        self.offset += frame.len() as u64;
        if may_pad && self.offset > self.filled && frame.len() < ZEROS.len() / 4 {
            let zeros = &ZEROS[..ZEROS.len().min((self.len - self.offset) as usize)];
            match self.file.write_all_at(zeros, self.offset) {
                Err(error) if !is_out_of_space(&error) => return Err(error),
                _ => {}
            }
            self.filled = self.offset + zeros.len() as u64;
        }
        Ok(())
    }

    pub fn file(&self) -> &Arc<File> {
        &self.file
    }
}

pub struct SegmentReader {
    pub number: u64,
    pub path: PathBuf,
    pub first_index: u64,
    pub salt: u32,
    len: u64,
}

impl SegmentReader {
    pub fn open(directory: &Path, number: u64) -> io::Result<Self> {
        let segment = Self::open_any_length(directory, number)?;
        let found = fs::metadata(&segment.path)?.len();
        let len = segment.len;
        if found != len {
            return Err(damaged(
                &segment.path,
                format!("it has {found} bytes and should have {len}"),
            ));
        }
        Ok(segment)
    }

    pub fn open_any_length(directory: &Path, number: u64) -> io::Result<Self> {
        let path = path(directory, number);
        let file = File::open(&path)?;
        let mut sealed = [0; HEADER_BYTES];
        file.read_exact_at(&mut sealed, 0)?;
        let Some(mut header) = files::unseal(&sealed, number as u32) else {
            return Err(damaged(&path, "its header's checksum does not match"));
        };
        let first_index = header.get_u64_le();
        let len = header.get_u64_le();
        let salt = header.get_u32_le();
        // After a kill, records can be readable without being durable. They are about to count.
        file.sync_data()?;
        Ok(Self { number, path, first_index, salt, len })
    }

    /// Everything after the header.
    pub fn read_frames(&self) -> io::Result<bytes::Bytes> {
        let contents = bytes::Bytes::from(fs::read(&self.path)?);
        Ok(contents.slice(contents.len().min(FRAMES_OFFSET as usize)..))
    }
}
