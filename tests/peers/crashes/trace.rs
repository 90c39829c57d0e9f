//! What a process did to a directory, and what it acknowledged, from the output of strace.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// Every call that can change a file. One that `events` does not know fails the test.
pub const CALLS: &str = "trace=openat,open,creat,mkdir,mkdirat,write,writev,pwrite64,pwritev,sendto,lseek,\
    ftruncate,fallocate,copy_file_range,fsync,fdatasync,rename,renameat,renameat2,link,linkat,unlink,unlinkat,rmdir";

/// Paths are relative to the directory.
#[derive(Debug)]
pub enum Event {
    Open {
        descriptor: u64,
        path: PathBuf,
        creates: bool,
        truncates: bool,
    },
    MakeDirectory(PathBuf),
    Write {
        descriptor: u64,
        offset: Option<usize>,
        bytes: Vec<u8>,
    },
    Seek {
        descriptor: u64,
        offset: usize,
    },
    Resize {
        descriptor: u64,
        len: usize,
    },
    /// A sync covers what was done before it began, and counts once it has ended.
    SyncBegins {
        thread: u64,
        descriptor: u64,
    },
    SyncEnds {
        thread: u64,
    },
    Rename(PathBuf, PathBuf),
    Remove(PathBuf),
    /// Bytes to a socket.
    Send(Vec<u8>),
}

/// The bytes between quotes or angle brackets, which strace gives in hex.
fn bytes(argument: &str) -> Vec<u8> {
    let inner = argument.split(['"', '<', '>']).nth(1).unwrap_or_default();
    hex::decode(inner.replace("\\x", "")).unwrap_or_default()
}

fn path(argument: &str) -> PathBuf {
    String::from_utf8(bytes(argument)).unwrap().into()
}

fn number(argument: &str) -> u64 {
    argument.split('<').next().unwrap().trim().parse().unwrap()
}

pub fn events(trace: &str, root: &Path) -> Vec<Event> {
    let mut events = Vec::new();
    let mut unfinished = HashMap::new();
    for line in trace.lines() {
        let (thread, call) = line.split_once(' ').unwrap();
        let thread = thread.parse().unwrap();
        let call = call.trim_start();
        if let Some((_, rest)) = call.split_once(" resumed>") {
            events.extend(ended(
                thread,
                &format!("{}{rest}", unfinished.remove(&thread).unwrap_or("")),
                root,
            ));
        } else if let Some(start) = call.strip_suffix(" <unfinished ...>") {
            events.extend(begun(thread, start, root));
            unfinished.insert(thread, start);
        } else {
            events.extend(begun(thread, call, root).into_iter().chain(ended(thread, call, root)));
        }
    }
    events
}

fn begun(thread: u64, call: &str, root: &Path) -> Option<Event> {
    let (name, arguments) = call.split_once('(')?;
    let is_socket = bytes(arguments).starts_with(b"socket:");
    match name {
        "fsync" | "fdatasync" if path(arguments).starts_with(root) => {
            Some(Event::SyncBegins { thread, descriptor: number(arguments) })
        }
        "sendto" | "write" | "writev" if is_socket => {
            Some(Event::Send(bytes(arguments.split(", ").nth(1)?)))
        }
        _ => None,
    }
}

fn ended(thread: u64, call: &str, root: &Path) -> Option<Event> {
    let (call, result) =
        call.rsplit_once(" = ").filter(|it| it.1.starts_with(|c: char| c.is_ascii_digit()))?;
    let (name, arguments) = call.trim_end().strip_suffix(')')?.split_once('(')?;
    let arguments: Vec<&str> = arguments.split(", ").collect();
    let within = |path: PathBuf| Some(path.strip_prefix(root).ok()?.to_owned());
    let plain = |at: usize| within(path(arguments[at]));
    let relative = |at: usize| within(path(arguments[at]).join(path(arguments[at + 1])));
    let descriptor = || plain(0).map(|_| number(arguments[0]));
    let written = || bytes(arguments[1])[..number(result) as usize].to_vec();
    let open = |path, flags: &str| Event::Open {
        descriptor: number(result),
        path,
        creates: flags.contains("O_CREAT"),
        truncates: flags.contains("O_TRUNC"),
    };
    Some(match name {
        "openat" => open(relative(0)?, arguments[2]),
        "open" => open(plain(0)?, arguments[1]),
        "mkdir" => Event::MakeDirectory(plain(0)?),
        "mkdirat" => Event::MakeDirectory(relative(0)?),
        "write" => Event::Write { descriptor: descriptor()?, offset: None, bytes: written() },
        "pwrite64" => Event::Write {
            descriptor: descriptor()?,
            offset: Some(number(arguments[3]) as usize),
            bytes: written(),
        },
        "lseek" => Event::Seek { descriptor: descriptor()?, offset: number(result) as usize },
        "ftruncate" => {
            Event::Resize { descriptor: descriptor()?, len: number(arguments[1]) as usize }
        }
        "fsync" | "fdatasync" => descriptor().map(|_| Event::SyncEnds { thread })?,
        "rename" => Event::Rename(plain(0)?, plain(1)?),
        "renameat" | "renameat2" => Event::Rename(relative(0)?, relative(2)?),
        "unlink" | "rmdir" => Event::Remove(plain(0)?),
        "unlinkat" => Event::Remove(relative(0)?),
        _ => plain(0).map(|_| panic!("{name} is not modelled"))?,
    })
}
