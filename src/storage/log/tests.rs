use std::io;
use std::path::Path;

use fs_err as fs;
use prost::Message;
use tempfile::TempDir;

use super::{Log, Position, segment};
use crate::format::Vote;

/// Three of these tests' records fill a segment.
const SEGMENT_BYTES: u64 = 3 * 48;

fn open(directory: &Path, checkpoint: u64) -> io::Result<(Log, Vec<String>)> {
    let mut records = Vec::new();
    let checkpoint = Position { index: checkpoint, term: 0 };
    let log = Log::open(directory, SEGMENT_BYTES, checkpoint, |_, payload| {
        records.push(String::decode(payload)?);
        Ok(())
    })?;
    Ok((log, records))
}

fn names(indexes: impl IntoIterator<Item = u64>) -> Vec<String> {
    indexes.into_iter().map(|index| format!("record {index}")).collect()
}

fn log_of(count: u64, syncs_each: bool) -> (TempDir, Log) {
    let directory = TempDir::new().unwrap();
    Log::create(directory.path(), 1).unwrap();
    let (mut log, _) = open(directory.path(), 0).unwrap();
    for record in names(1..=count) {
        log.append(0, &record).unwrap();
        if syncs_each {
            log.sync().unwrap();
        }
    }
    (directory, log)
}

/// Opens a copy of the log in which one file is altered, or with `None` missing.
fn open_with(original: &Path, name: &str, contents: Option<&[u8]>) -> io::Result<Vec<String>> {
    let copy = TempDir::new().unwrap();
    for entry in fs::read_dir(original).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
    }
    match contents {
        Some(contents) => fs::write(copy.path().join(name), contents).unwrap(),
        None => fs::remove_file(copy.path().join(name)).unwrap(),
    }
    open(copy.path(), 0).map(|(_, records)| records)
}

#[test]
fn only_the_records_after_the_checkpoint_are_replayed_and_kept() {
    let (directory, log) = log_of(8, true);
    log.segments().cut_through(4).unwrap();
    assert_eq!(segment::numbers(directory.path()).unwrap(), [3, 4]);
    let (log, records) = open(directory.path(), 4).unwrap();
    assert_eq!((log.last().index, records), (8, names(5..=8)));
}

#[test]
fn damage_anywhere_but_the_final_record_is_refused_by_name() {
    let (directory, _) = log_of(6, true);
    let final_record = 4096 + 2 * 48..4096 + 3 * 48;
    for name in ["HEAD", "0000000002.log", "0000000003.log"] {
        let whole = fs::read(directory.path().join(name)).unwrap();
        let refuses = |opened: io::Result<_>| opened.is_err_and(|it| it.to_string().contains(name));
        assert!(refuses(open_with(directory.path(), name, None)));
        assert!(refuses(open_with(directory.path(), name, Some(&whole[..whole.len() - 1]))));
        for at in (0..whole.len()).filter(|at| !(24..4096).contains(at)) {
            let mut flipped = whole.clone();
            flipped[at] ^= 1 << (at % 8);
            let opened = open_with(directory.path(), name, Some(&flipped));
            if at >= 4096 && (at - 4096) % 48 >= 46 {
                assert_eq!(opened.unwrap(), names(1..=6), "padding means nothing");
            } else if name == "0000000003.log" && final_record.contains(&at) {
                assert_eq!(opened.unwrap(), names(1..=5));
            } else {
                assert!(refuses(opened), "byte {at} of {name}");
            }
        }
    }
}

#[test]
fn a_hole_among_unsynced_records_ends_the_log() {
    let (directory, _) = log_of(3, false);
    let path = segment::path(directory.path(), 2);
    let mut torn = fs::read(&path).unwrap();
    torn[4096 + 48..4096 + 96].fill(0);
    fs::write(path, torn).unwrap();

    let (mut log, records) = open(directory.path(), 0).unwrap();
    assert_eq!(records, names([1]));
    log.append(0, &"record 9".to_owned()).unwrap();
    assert_eq!(open(directory.path(), 0).unwrap().1, names([1, 9]));
}

#[test]
fn a_checkpoint_ahead_of_an_unsynced_log_moves_the_log_on() {
    let (directory, _) = log_of(2, true);
    let (mut log, _) = open(directory.path(), 5).unwrap();
    assert_eq!(log.append(0, &"record 6".to_owned()).unwrap().0.index, 6);
    assert_eq!(open(directory.path(), 5).unwrap().1, names([6]));
}

#[test]
fn a_removed_suffix_and_a_vote_survive_a_restart() {
    let (directory, mut log) = log_of(8, true);
    let vote = Some(Vote { term: 7, node_id: 2, is_committed: true });
    log.change_head(|head| head.vote = vote).unwrap();
    log.remove_after(Position { index: 2, term: 0 }).unwrap();
    log.append(7, &"record 9".to_owned()).unwrap();

    let (log, records) = open(directory.path(), 0).unwrap();
    assert_eq!(records, names([1, 2, 9]));
    assert_eq!((log.last(), log.head().vote), (Position { index: 3, term: 7 }, vote));
}

#[test]
fn records_are_read_by_index_from_the_segment_that_counts() {
    let (directory, mut log) = log_of(8, true);
    log.remove_after(Position { index: 4, term: 0 }).unwrap();
    log.append(1, &"record 9".to_owned()).unwrap();
    for log in [log, open(directory.path(), 0).unwrap().0] {
        let read = |indexes, bytes| {
            let records = log.segments().read(indexes, bytes).unwrap();
            Vec::from_iter(records.into_iter().map(|(_, record)| String::decode(record).unwrap()))
        };
        assert_eq!(
            [read(1..9, 999), read(1..9, 49), read(2..3, 999), read(2..9, 1)],
            [names(1..=3), names(1..=2), names([2]), names([2])]
        );
        assert_eq!(
            [read(4..9, 999), read(5..9, 999), read(6..9, 999)],
            [names([4]), names([9]), names([])]
        );
        assert_eq!([1, 49, 999].map(|bytes| log.segments().index_behind(bytes)), [4, 3, 0]);
    }
}

#[test]
fn a_file_that_is_written_again_gives_back_none_of_its_old_records() {
    use std::os::unix::fs::MetadataExt;
    let inode = |directory: &TempDir, number| {
        fs::metadata(segment::path(directory.path(), number)).unwrap().ino()
    };
    let (directory, mut log) = log_of(6, true);
    let first = inode(&directory, 2);
    // Holding it open keeps its number from going to a new file.
    let _held = fs::File::open(segment::path(directory.path(), 2)).unwrap();
    log.segments().cut_through(3).unwrap();
    // The new segment so begins at the same index as its old frames, and only their salt differs.
    log.remove_after(Position { index: 0, term: 0 }).unwrap();
    assert_eq!(inode(&directory, 4), first);
    log.append(1, &"new".to_owned()).unwrap();
    log.sync().unwrap();
    assert_eq!(open(directory.path(), 0).unwrap().1, ["new"]);
}
