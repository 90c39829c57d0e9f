use std::collections::BTreeMap;

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::structures::geo::{GeoParts, GeoSet, Member, Times};
use crate::structures::slab::{Chunk, Slab};

type Disk = BTreeMap<u32, Chunk<Member>>;

fn save_and_load(set: &mut GeoSet, disk: &mut Disk) -> GeoSet {
    for (number, chunk) in set.take_dirty().chunks {
        match chunk {
            Some(chunk) => disk.insert(number, chunk.members),
            None => disk.remove(&number),
        };
    }
    let mut slab = Slab::default();
    for (&number, chunk) in disk.iter() {
        slab.restore_chunk(number, chunk.to_vec());
    }
    GeoParts { members: slab, ..GeoParts::default() }.finish().unwrap()
}

fn random_name(rng: &mut ChaCha8Rng) -> String {
    let number = rng.random_range(0..700);
    format!("{}{number}", "北".repeat(number % 12))
}

fn random_score(rng: &mut ChaCha8Rng) -> f64 {
    let ties = [f64::NEG_INFINITY, -1.5, -0.0, 0.0, 7.0, f64::INFINITY];
    if rng.random() { *ties.choose(rng).unwrap() } else { rng.random_range(-100.0..100.0) }
}

fn assert_same(set: &GeoSet, model: &BTreeMap<String, f64>, rng: &mut ChaCha8Rng) {
    let mut sorted: Vec<_> = model.iter().map(|(n, &s)| (s, n.as_str())).collect();
    sorted.sort_by(|a, b| a.partial_cmp(b).unwrap());
    fn pair(member: &Member) -> (f64, &str) {
        (member.score(), member.name())
    }
    assert_eq!(set.len(), sorted.len());
    assert_eq!(set.scan_from(0).count(), sorted.len());
    assert!(set.by_rank(0..usize::MAX).map(|it| pair(it.1)).eq(sorted.clone()));

    for _ in 0..10 {
        let start = rng.random_range(0..700);
        let end = rng.random_range(0..700);
        let expected = sorted.iter().copied().take(end).skip(start);
        assert!(set.by_rank(start..end).rev().map(|it| pair(it.1)).eq(expected.rev()));

        let score = random_score(rng);
        let name = random_name(rng);
        assert_eq!(set.score(&name), model.get(&name).copied());
        assert_eq!(
            set.partition_point(|member| pair(member) < (score, &name)),
            sorted.partition_point(|&member| member < (score, &name)),
        );
    }
}

#[test]
fn matches_a_sorted_list_through_growth_shrinkage_and_reloads() {
    let rng = &mut ChaCha8Rng::seed_from_u64(1);
    let mut set = GeoSet::default();
    let mut disk = Disk::new();
    let mut model = BTreeMap::new();
    for round in 0..80 {
        let insert_share = [0.9, 0.5, 0.0, 0.0][round / 5 % 4];
        for _ in 0..500 {
            let name = random_name(rng);
            let score = random_score(rng);
            if rng.random_bool(insert_share) {
                assert_eq!(set.insert(&name, score, Times::default()).1, model.insert(name, score));
            } else {
                let removed = set.slot_of(&name).map(|slot| set.remove(slot));
                assert_eq!(removed.is_some(), model.remove(&name).is_some());
            }
        }
        assert_same(&set, &model, rng);

        let mut loaded = save_and_load(&mut set, &mut disk);
        assert!(loaded.take_dirty().chunks.is_empty());
        assert!(loaded.scan_from(0).eq(set.scan_from(0)));
        assert_eq!(loaded.heap_bytes(), set.heap_bytes());
        assert_same(&loaded, &model, rng);
        if round % 7 == 0 {
            set = loaded;
        }
    }
}

#[test]
fn a_write_that_changes_nothing_leaves_nothing_to_save() {
    let mut set = GeoSet::default();
    let (slot, _) = set.insert("car", 1.0, Times::default());
    set.set_attribute(slot, "class", Some("xl"));
    set.take_dirty();
    assert_eq!(set.insert("car", 1.0, Times::default()), (slot, Some(1.0)));
    assert!(!set.set_attribute(slot, "class", Some("xl")));
    assert!(set.take_dirty().chunks.is_empty());
}

#[test]
fn a_member_takes_32_bytes_of_its_slab() {
    assert!(size_of::<Option<Member>>() <= 32);
}

#[test]
fn a_set_can_be_shared_between_threads() {
    fn assert_shareable<T: Send + Sync>() {}
    assert_shareable::<GeoSet>();
}
