//! A disk that promises no more than POSIX does. Until a file or a directory is synced, each change
//! to it may be kept or lost by itself, and a write may be torn at any sector.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::Path;

use rand::Rng;

use super::trace::Event;

const SECTOR_BYTES: usize = 512;

enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
    /// Names that change in one step. `None` removes one.
    Names(Vec<(OsString, Option<usize>)>),
}

#[derive(Default)]
struct Inode {
    is_directory: bool,
    changes: Vec<Change>,
    synced: usize,
    /// As the running process sees them.
    names: BTreeMap<OsString, usize>,
}

pub struct Disk {
    inodes: Vec<Inode>,
    /// Each descriptor's inode and offset.
    open: HashMap<u64, (usize, usize)>,
    /// Each thread's inode, and the changes that its sync covers.
    syncing: HashMap<u64, (usize, usize)>,
}

fn rename(names: &mut BTreeMap<OsString, usize>, changes: &[(OsString, Option<usize>)]) {
    for (name, inode) in changes {
        names.remove(name);
        names.extend(inode.map(|inode| (name.clone(), inode)));
    }
}

impl Disk {
    pub fn new() -> Self {
        Self {
            inodes: vec![Inode { is_directory: true, ..Inode::default() }],
            open: HashMap::new(),
            syncing: HashMap::new(),
        }
    }

    /// Returns whether the event changed what a crash can leave.
    pub fn apply(&mut self, event: &Event) -> bool {
        match event {
            Event::Open { descriptor, path, creates, truncates } => {
                let inode = self.find(path).unwrap_or_else(|| self.create(path, false));
                self.inodes[inode].changes.extend(truncates.then_some(Change::Resize(0)));
                self.open.insert(*descriptor, (inode, 0));
                return *creates;
            }
            Event::MakeDirectory(path) => _ = self.create(path, true),
            Event::Write { descriptor, offset, bytes } => {
                let (inode, position) = self.open.get_mut(descriptor).unwrap();
                let offset =
                    offset.unwrap_or_else(|| std::mem::replace(position, *position + bytes.len()));
                self.inodes[*inode].changes.push(Change::Write(offset, bytes.clone()));
            }
            Event::Resize { descriptor, len } => {
                self.inodes[self.open[descriptor].0].changes.push(Change::Resize(*len))
            }
            Event::SyncEnds { thread } => {
                let (inode, covered) = self.syncing[thread];
                self.inodes[inode].synced = self.inodes[inode].synced.max(covered);
            }
            Event::Rename(from, to) => {
                assert_eq!(from.parent(), to.parent());
                self.name(&[(from, None), (to, self.find(from))]);
            }
            Event::Remove(path) => self.name(&[(path, None)]),
            Event::SyncBegins { thread, descriptor } => {
                let inode = self.open[descriptor].0;
                self.syncing.insert(*thread, (inode, self.inodes[inode].changes.len()));
                return false;
            }
            Event::Seek { descriptor, offset } => {
                self.open.get_mut(descriptor).unwrap().1 = *offset;
                return false;
            }
            Event::Send(_) => {}
        }
        true
    }

    /// Writes out what a power cut leaves, if each piece that was not synced is kept with this chance.
    pub fn cut_power(&self, into: &Path, chance: f64, random: &mut impl Rng) {
        self.write_out(0, into, &mut || random.random_bool(chance));
    }

    fn write_out(&self, inode: usize, path: &Path, is_kept: &mut impl FnMut() -> bool) {
        let inode = &self.inodes[inode];
        let mut contents = Vec::new();
        let mut names = BTreeMap::new();
        for (at, change) in inode.changes.iter().enumerate() {
            let mut is_kept = || at < inode.synced || is_kept();
            match change {
                Change::Names(changes) if is_kept() => rename(&mut names, changes),
                Change::Resize(len) if is_kept() => contents.resize(*len, 0),
                Change::Write(offset, bytes) => {
                    let (first, rest) =
                        bytes.split_at(bytes.len().min(SECTOR_BYTES - offset % SECTOR_BYTES));
                    let mut end = *offset;
                    for sector in [first].into_iter().chain(rest.chunks(SECTOR_BYTES)) {
                        end += sector.len();
                        if is_kept() {
                            contents.resize(contents.len().max(end), 0);
                            contents[end - sector.len()..end].copy_from_slice(sector);
                        }
                    }
                }
                Change::Names(_) | Change::Resize(_) => {}
            }
        }
        if inode.is_directory {
            std::fs::create_dir_all(path)
        } else {
            std::fs::write(path, contents)
        }
        .unwrap();
        names
            .into_iter()
            .for_each(|(name, inode)| self.write_out(inode, &path.join(name), is_kept));
    }

    fn find(&self, path: &Path) -> Option<usize> {
        path.iter().try_fold(0, |directory, name| self.inodes[directory].names.get(name).copied())
    }

    fn create(&mut self, path: &Path, is_directory: bool) -> usize {
        self.inodes.push(Inode { is_directory, ..Inode::default() });
        self.name(&[(path, Some(self.inodes.len() - 1))]);
        self.inodes.len() - 1
    }

    fn name(&mut self, changes: &[(&Path, Option<usize>)]) {
        let directory = self.find(changes[0].0.parent().unwrap()).unwrap();
        let changes: Vec<_> = changes
            .iter()
            .map(|(path, inode)| (path.file_name().unwrap().into(), *inode))
            .collect();
        rename(&mut self.inodes[directory].names, &changes);
        self.inodes[directory].changes.push(Change::Names(changes));
    }
}
