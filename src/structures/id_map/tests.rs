//! Holds the map to a vector and a tree.

use std::collections::BTreeMap;

use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use super::*;

#[derive(Clone, Default)]
struct Model {
    ids: Vec<Vec<u8>>,
    offsets: BTreeMap<Vec<u8>, u32>,
}

impl Model {
    fn assign(&mut self, id: &[u8]) -> u32 {
        *self.offsets.entry(id.into()).or_insert_with(|| {
            self.ids.push(id.into());
            self.ids.len() as u32 - 1
        })
    }

    fn truncate(&mut self, len: usize) {
        self.ids.drain(len..).for_each(|id| _ = self.offsets.remove(&id));
    }
}

const UNIVERSE: u32 = 12_000;

/// IDs of one length, or of many, among which some differ only in case or in a trailing zero byte.
fn id(number: u32, is_even: bool) -> Vec<u8> {
    match number % 3 {
        _ if is_even => format!("{number:036}"),
        0 => format!("u{}", number / 3),
        1 => format!("U{}", number / 3),
        _ => format!("u{}{}", number / 3, "\0".repeat(1 + number as usize % 40)),
    }
    .into()
}

fn filled(count: u32) -> IdMap {
    let mut map = IdMap::default();
    (0..count).for_each(|number| assert_eq!(map.assign(&id(number, true)), number));
    map
}

#[track_caller]
fn assert_holds(map: &IdMap, model: &Model, universe: &[Vec<u8>], seed: u64) {
    assert!(map.iter_from(0).eq((0..).zip(model.ids.iter().map(Vec::as_slice))), "seed {seed}");
    assert_eq!(map.id(map.len()), None);
    assert_eq!(map.id_bytes(), model.ids.concat().len() as u64, "seed {seed}");
    let expected = universe.iter().map(|id| model.offsets.get(id).copied());
    let found = map.offsets(universe.iter().map(Vec::as_slice));
    assert!(found.into_iter().eq(expected), "seed {seed}");
}

fn restored(rows: &BTreeMap<u32, Chunk>) -> IdMap {
    let mut map = IdMap::default();
    for (&number, chunk) in rows {
        map.restore_chunk(number, &Vec::from_iter(chunk.iter())).unwrap();
    }
    map
}

#[test]
fn it_matches_the_model_through_truncations_clones_and_checkpoints() {
    for seed in 0..6 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let universe = Vec::from_iter((0..UNIVERSE).map(|number| id(number, seed % 2 == 0)));
        let mut map = IdMap::default();
        let mut model = Model::default();
        let mut clones = Vec::new();
        let mut rows = BTreeMap::new();
        let mut saved = 0;
        for _ in 0..60 {
            let size = [3, 300, 2500][rng.random_range(0..3)];
            match rng.random_range(0..9) {
                0..4 => {
                    for _ in 0..rng.random_range(0..size) {
                        let id = universe.choose(rng).unwrap();
                        assert_eq!(map.assign(id), model.assign(id), "seed {seed}");
                    }
                }
                4..7 => {
                    let len = model.ids.len().saturating_sub(rng.random_range(0..size));
                    let len = if rng.random() { len } else { len / CHUNK_IDS * CHUNK_IDS };
                    map.truncate(len.max(saved) as u64);
                    model.truncate(len.max(saved));
                }
                7 => clones.push((map.clone(), model.clone())),
                _ => {
                    rows.extend(map.take_dirty());
                    saved = model.ids.len();
                    clones.push((restored(&rows), model.clone()));
                }
            }
        }
        clones.push((map, model));
        clones.iter().for_each(|(map, model)| assert_holds(map, model, &universe, seed));
    }
}

#[test]
fn ids_with_one_hash_are_told_apart() {
    let mut map = IdMap::default();
    let mut by_hash = std::collections::HashMap::new();
    let mut ids = (0..).map(|number| id(number, true));
    let colliding = |id: Vec<u8>| Some([by_hash.insert(map.contents.hash(&id), id.clone())?, id]);
    let [first, second] = ids.find_map(colliding).unwrap();
    let both = [&first[..], &second];
    map.assign(&first);
    assert_eq!(map.offsets(both), [Some(0), None]);
    assert_eq!(map.assign(&second), 1);
    assert_eq!(map.offsets(both), [Some(0), Some(1)]);
    map.truncate(1);
    assert_eq!(map.offsets(both), [Some(0), None]);
}

#[test]
fn the_index_keeps_entries_that_wrap_around_or_have_the_hash_zero() {
    let mut index = Index::default();
    let hash = |offset: u32| [0, u32::MAX, 1, u32::MAX - 1][offset as usize % 4];
    (0..700).for_each(|offset| index.insert(hash(offset), offset));
    (0..700).step_by(3).for_each(|offset| index.remove(hash(offset), offset));
    for offset in 0..700 {
        assert_eq!(index.find(hash(offset), |it| it == offset).is_some(), offset % 3 != 0);
    }
}

#[test]
fn a_checkpoint_takes_only_the_chunks_with_new_ids() {
    let numbers = |map: &mut IdMap| Vec::from_iter(map.take_dirty().into_iter().map(|it| it.0));
    let mut map = filled(2100);
    assert_eq!(numbers(&mut map), [0, 1, 2]);
    map.assign(&id(7, true));
    assert_eq!(numbers(&mut map), [0; 0]);
    map.assign(b"new");
    assert_eq!(numbers(&mut map), [2]);
    map.mark_all_dirty();
    assert_eq!(numbers(&mut map), [0, 1, 2]);
}

#[test]
fn known_ids_and_checkpoints_copy_nothing_that_a_clone_shares() {
    let mut map = filled(2100);
    let pinned = map.clone();
    map.assign(&id(7, true));
    map.take_dirty();
    assert!(Arc::ptr_eq(&map.contents, &pinned.contents));
    map.assign(b"new");
    assert!(std::ptr::eq(map.id(7).unwrap(), pinned.id(7).unwrap()));
    assert_eq!(pinned.offsets([&b"new"[..]]), [None]);
}

#[test]
fn a_stored_chunk_that_is_out_of_place_or_repeats_an_id_is_refused() {
    assert_eq!(IdMap::default().restore_chunk(1, &[b"a"]), None);
    assert_eq!(IdMap::default().restore_chunk(0, &[b"a", b"a"]), None);
    assert_eq!(filled(5).restore_chunk(1, &[b"a"]), None);
}

#[test]
fn a_uuid_takes_about_fifty_bytes_at_every_size() {
    let mut map = filled(30_000);
    for number in 30_000..70_000 {
        map.assign(&id(number, true));
        assert!((45..=52).contains(&(map.heap_bytes() as u64 / map.len())), "at {number}");
    }
}
