//! Holds the entries to a plain ordered map, through checkpoints and reloads.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

const EVERYTHING: Allowance = Allowance { entries: u64::MAX, bytes: u64::MAX };

#[derive(Debug)]
struct FakeDisk(Arc<Directory>, Bytes);

impl Stored for FakeDisk {
    fn number(&self) -> u64 {
        0
    }

    fn directory(&self) -> io::Result<Arc<Directory>> {
        Ok(self.0.clone())
    }

    fn payload(&self) -> io::Result<Bytes> {
        Ok(self.1.clone())
    }

    fn is_directory_cached(&self) -> bool {
        false
    }
}

#[derive(Default)]
struct Saved {
    marks: Marks,
    segments: BTreeMap<u64, (Summary, Arc<Block>)>,
}

impl Saved {
    fn checkpoint(&mut self, stream: &mut Stream) {
        let changes = stream.take_dirty();
        self.marks = changes.header.marks;
        for (number, segment) in changes.segments {
            self.segments.remove(&number);
            if let Some((summary, block)) = segment {
                let copy = FakeDisk(block.directory().unwrap(), block.payload().unwrap());
                block.move_to_disk(Arc::new(copy));
                self.segments.insert(number, (summary, block));
            }
        }
    }

    fn reload(&self) -> Stream {
        let mut stream = Stream::default();
        stream.set_marks(self.marks);
        for (summary, block) in self.segments.values().cloned() {
            stream.restore_segment(summary, block);
        }
        stream
    }
}

fn load(entries: Vec<Pinned>) -> Vec<(EntryId, Bytes)> {
    let mut loader = Loader::default();
    let load = |entry: Pinned| (entry.id, loader.load(entry).unwrap());
    entries.into_iter().map(load).collect()
}

fn keep_newest(len: u64) -> Trim {
    Trim { threshold: Threshold::MaxLength(len), limit: u64::MAX, references: References::Keep }
}

fn pin_all(stream: &Stream) -> Vec<Pinned> {
    let ids = EntryId::MIN..=EntryId::MAX;
    let mut allowance = EVERYTHING;
    let selection = stream.entries().select(ids, Direction::Forward, &mut allowance);
    selection.unwrap().entries
}

#[test]
fn entries_match_an_ordered_map() {
    for seed in 0..8 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut stream = Stream::default();
        let mut saved = Saved::default();
        let mut model = BTreeMap::<EntryId, Bytes>::new();
        for _ in 0..400 {
            let newest = stream.marks().last_id.ms;
            let mut any_id = || EntryId::new(random.random_range(0..=newest + 1), 0);
            let low = any_id();
            let high = any_id();
            match random.random_range(0..10) {
                0..4 => {
                    let longest = [2, 300, 40_000][random.random_range(0..3)];
                    for _ in 0..random.random_range(1..=(60_000 / longest).min(600)) {
                        let id = EntryId::new(stream.marks().last_id.ms + 1, 0);
                        let payload = vec![id.ms as u8; random.random_range(1..=longest)];
                        stream.append(id, &payload, Moment::default());
                        model.insert(id, payload.into());
                    }
                }
                4 | 5 => {
                    for id in (low.ms..low.ms + 300).map(|ms| EntryId::new(ms, 0)) {
                        let deleted = stream.delete(id, References::Keep).unwrap();
                        assert_eq!(deleted == Deletion::Deleted, model.remove(&id).is_some());
                    }
                }
                6 => {
                    let len = random.random_range(model.len() / 2..=model.len());
                    let removed = stream.trim(keep_newest(len as u64), Moment::default()).unwrap();
                    assert_eq!(removed as usize, model.len() - len);
                    (0..removed).for_each(|_| _ = model.pop_first());
                }
                7 | 8 => saved.checkpoint(&mut stream),
                _ => {
                    saved.checkpoint(&mut stream);
                    stream = saved.reload();
                }
            }
            check_against(&stream, &model, low.min(high), low.max(high));
        }
    }
}

fn check_against(stream: &Stream, model: &BTreeMap<EntryId, Bytes>, low: EntryId, high: EntryId) {
    let entries = stream.entries();
    assert_eq!(entries.len() as usize, model.len());
    assert_eq!(entries.bytes() as usize, model.values().map(Bytes::len).sum::<usize>());
    assert_eq!(entries.first_id(), model.keys().next().copied());
    assert_eq!(entries.last_id(), model.keys().next_back().copied());
    let after = model.keys().filter(|&&id| id > low).count() as u64;
    assert_eq!(entries.count_after(low).unwrap(), after);
    assert!(entries.estimate_after(low, u64::MAX) >= after);
    for direction in [Direction::Forward, Direction::Backward] {
        let mut allowance = Allowance { entries: 50, ..EVERYTHING };
        let selection = entries.select(low..=high, direction, &mut allowance).unwrap();
        let mut expected = direction.apply(model.range(low..=high));
        let page = expected.by_ref().take(50).map(|(&id, it)| (id, it.clone()));
        assert_eq!(load(selection.entries), page.collect::<Vec<_>>());
        assert_eq!(selection.next, expected.next().map(|(&id, _)| id));
    }
}

#[test]
fn a_slow_stream_keeps_few_blocks() {
    let mut stream = Stream::default();
    let mut saved = Saved::default();
    for ms in 1..=2000 {
        stream.append(EntryId::new(ms, 0), &[0; 100], Moment::default());
        saved.checkpoint(&mut stream);
    }
    assert!(saved.segments.len() <= 12, "{}", saved.segments.len());
}

#[test]
fn a_mostly_trimmed_block_is_rewritten() {
    let mut stream = Stream::default();
    let mut saved = Saved::default();
    (1..=500).for_each(|ms| stream.append(EntryId::new(ms, 0), &[0; 100], Moment::default()));
    saved.checkpoint(&mut stream);
    stream.trim(keep_newest(3), Moment::default()).unwrap();
    saved.checkpoint(&mut stream);
    let payloads = saved.segments.values().map(|it| it.1.payload().unwrap().len());
    assert_eq!(payloads.collect::<Vec<_>>(), [300]);
}

#[test]
fn pinned_entries_outlive_a_trim() {
    let mut stream = Stream::default();
    let mut saved = Saved::default();
    stream.append(EntryId::new(1, 0), b"saved", Moment::default());
    saved.checkpoint(&mut stream);
    stream.append(EntryId::new(2, 0), b"open", Moment::default());
    let pinned = pin_all(&stream);
    stream.trim(keep_newest(0), Moment::default()).unwrap();
    saved.checkpoint(&mut stream);
    let payloads: Vec<Bytes> = load(pinned).into_iter().map(|it| it.1).collect();
    assert_eq!(payloads, ["saved", "open"]);
}

#[test]
fn automatic_ids_rise_when_the_clock_steps_back() {
    let last = EntryId::new(5000, 7);
    assert_eq!(IdChoice::Automatic.after(last, 10), Some(EntryId::new(5000, 8)));
    assert_eq!(IdChoice::Automatic.after(last, 5001), Some(EntryId::new(5001, 0)));
    assert_eq!(IdChoice::InMillisecond(4999).after(last, 0), None);
    assert_eq!(IdChoice::Automatic.after(EntryId::MAX, 0), None);
}
