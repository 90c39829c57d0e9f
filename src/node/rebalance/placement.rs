//! Where each partition's replicas and its leader should be.
//!
//! Zones come first, then bytes, then leaders. The search starts from where the replicas are, and moves
//! one only for a clear gain, so a cluster that is balanced stays as it is.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use itertools::{EitherOrBoth, Itertools};

use crate::api::{RebalanceAction, RebalanceStep};
use crate::format::Slots;

const REPLICAS: usize = 3;

/// What a replica weighs besides its bytes, so that small partitions are spread by their number.
const BASE_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug)]
pub struct Partition {
    pub slots: Slots,
    pub bytes: u64,
    /// The voters that have their replica.
    pub voters: BTreeSet<u64>,
    /// Any other members: learners, and nodes that have lost theirs.
    pub others: BTreeSet<u64>,
    pub leader: Option<u64>,
}

/// The nodes that may have replicas, each with its zone.
pub type Zones = BTreeMap<u64, String>;

struct Search<'a> {
    partitions: &'a [Partition],
    zones: &'a Zones,
    /// For each partition.
    targets: Vec<BTreeSet<u64>>,
    loads: BTreeMap<u64, u64>,
}

/// The moves and then the changes of leader. With `balances` false, only the moves that must be made.
pub fn plan(partitions: &[Partition], zones: &Zones, balances: bool) -> Vec<RebalanceStep> {
    let loads = zones.keys().map(|&id| (id, 0)).collect();
    let mut search =
        Search { partitions, zones, targets: vec![BTreeSet::new(); partitions.len()], loads };
    for (at, partition) in partitions.iter().enumerate() {
        partition
            .voters
            .iter()
            .filter(|id| zones.contains_key(id))
            .for_each(|&id| search.put(at, id));
    }
    (0..partitions.len()).for_each(|at| search.mend(at));
    while balances && search.improve() {}

    let moves = partitions.iter().zip(&search.targets).flat_map(|(partition, target)| {
        let members = partition.voters.union(&partition.others).copied();
        let pairs = members
            .filter(|id| !target.contains(id))
            .zip_longest(target.difference(&partition.voters));
        pairs.map(|pair: EitherOrBoth<u64, &u64>| {
            let (from, to) = pair.left_and_right();
            let bytes = to.map_or(0, |_| partition.bytes);
            RebalanceStep {
                bytes,
                ..step(RebalanceAction::Move, partition.slots, from, to.copied())
            }
        })
    });
    let leaders = if balances { search.leaders() } else { Vec::new() };
    let changes = partitions
        .iter()
        .zip(leaders)
        .filter(|(partition, leader)| partition.leader != Some(*leader));
    let changes =
        changes.map(|(it, leader)| step(RebalanceAction::Lead, it.slots, None, Some(leader)));
    moves.chain(changes).collect()
}

pub fn step(
    action: RebalanceAction,
    slots: Slots,
    from: Option<u64>,
    to: Option<u64>,
) -> RebalanceStep {
    RebalanceStep {
        action: action.into(),
        first_slot: Some(slots.first),
        last_slot: Some(slots.end - 1),
        from_node_id: from.unwrap_or(0),
        to_node_id: to.unwrap_or(0),
        bytes: 0,
    }
}

impl Search<'_> {
    fn weight(&self, at: usize) -> u64 {
        BASE_BYTES + self.partitions[at].bytes
    }

    fn put(&mut self, at: usize, id: u64) {
        self.targets[at].insert(id);
        *self.loads.entry(id).or_default() += self.weight(at);
    }

    fn take(&mut self, at: usize, id: u64) {
        self.targets[at].remove(&id);
        *self.loads.entry(id).or_default() -= self.weight(at);
    }

    /// Whether the partition has a replica in this node's zone, besides one on `apart_from`.
    fn shares_zone(&self, at: usize, id: u64, apart_from: u64) -> bool {
        self.targets[at]
            .iter()
            .any(|other| *other != apart_from && self.zones[other] == self.zones[&id])
    }

    fn outsiders(&self, at: usize) -> impl Iterator<Item = u64> {
        self.zones.keys().copied().filter(move |id| !self.targets[at].contains(id))
    }

    /// Gives the partition the right number of replicas, in as many zones as there are.
    fn mend(&mut self, at: usize) {
        let count = REPLICAS.min(self.zones.len());
        let has_free_zone = |it: &Self| it.outsiders(at).any(|id| !it.shares_zone(at, id, 0));
        while let Some(&worst) = self.targets[at]
            .iter()
            .max_by_key(|&&id| (self.shares_zone(at, id, id), self.loads[&id]))
            && (self.targets[at].len() > count
                || self.shares_zone(at, worst, worst) && has_free_zone(self))
        {
            self.take(at, worst);
        }
        // A learner has been given a copy already.
        let cost = |it: &Self, id| {
            (it.shares_zone(at, id, 0), !it.partitions[at].others.contains(&id), it.loads[&id])
        };
        while self.targets[at].len() < count
            && let Some(best) = self.outsiders(at).min_by_key(|&id| cost(self, id))
        {
            self.put(at, best);
        }
    }

    /// Makes the move that closes the widest gap, if any closes one by a quarter of its own weight.
    fn improve(&mut self) -> bool {
        let gain = |(at, from, to): (usize, u64, u64)| {
            let keeps_zones = !self.shares_zone(at, to, from) || self.shares_zone(at, from, from);
            let gap = self.loads[&from].saturating_sub(self.loads[&to]);
            // A replica that the plan has moved already costs nothing to move again.
            let is_free = !self.partitions[at].voters.contains(&from);
            let fewest_moved = self.targets[at].intersection(&self.partitions[at].voters).count();
            (keeps_zones && gap > self.weight(at) / 4 * 5).then_some((
                gap,
                is_free,
                fewest_moved,
                (at, from, to),
            ))
        };
        let moves = (0..self.targets.len()).flat_map(|at| {
            self.targets[at]
                .iter()
                .cartesian_product(self.outsiders(at).collect_vec())
                .map(move |(&from, to)| (at, from, to))
        });
        let Some((.., (at, from, to))) = moves.filter_map(gain).max() else { return false };
        self.take(at, from);
        self.put(at, to);
        true
    }

    /// One for each partition, so that no node leads two more than one that it could pass some on to.
    fn leaders(&self) -> Vec<u64> {
        let present = |(partition, target): (&Partition, &BTreeSet<u64>)| {
            partition.leader.filter(|id| target.contains(id)).or(target.first().copied())
        };
        let mut leaders =
            self.partitions.iter().zip(&self.targets).filter_map(present).collect_vec();
        while self.zones.keys().any(|&id| self.pass_on(id, &mut leaders)) {}
        leaders
    }

    /// Looks for a chain of hand-overs from this node to one that leads at least two fewer.
    fn pass_on(&self, start: u64, leaders: &mut [u64]) -> bool {
        let counts = leaders.iter().copied().counts();
        let count = |id| counts.get(&id).copied().unwrap_or(0);
        // For each node that was reached, the partition that it would take over.
        let mut takes = BTreeMap::new();
        let mut queue = VecDeque::from([start]);
        while let Some(mut id) = queue.pop_front() {
            if count(id) + 2 <= count(start) {
                while id != start {
                    id = std::mem::replace(&mut leaders[takes[&id]], id);
                }
                return true;
            }
            for at in leaders.iter().positions(|&leader| leader == id) {
                for &next in self.targets[at].iter().filter(|&&next| next != start) {
                    takes.entry(next).or_insert_with(|| {
                        queue.push_back(next);
                        at
                    });
                }
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn on_three_nodes(sizes: &[u64]) -> Vec<Partition> {
        let partition = |(first, &bytes): (u32, &u64)| Partition {
            slots: Slots { first, end: first + 1 },
            bytes,
            voters: [1, 2, 3].into(),
            others: BTreeSet::new(),
            leader: Some(1),
        };
        (0..).zip(sizes).map(partition).collect()
    }

    /// Returns how many replicas were copied.
    fn carry_out(partitions: &mut [Partition], zones: &Zones, balances: bool) -> usize {
        let steps = plan(partitions, zones, balances);
        for step in &steps {
            let partition = &mut partitions[step.first_slot() as usize];
            if step.action() == RebalanceAction::Lead {
                assert!(partition.voters.contains(&step.to_node_id));
                partition.leader = Some(step.to_node_id);
            } else {
                partition.voters.extend(Some(step.to_node_id).filter(|&id| id != 0));
                partition.voters.remove(&step.from_node_id);
            }
        }
        steps.iter().filter(|it| it.action() == RebalanceAction::Move).count()
    }

    fn zones(nodes: u64, zones: u64) -> Zones {
        (1..=nodes).map(|id| (id, ((id - 1) * zones / nodes).to_string())).collect()
    }

    #[test]
    fn equal_partitions_are_spread_evenly_with_no_needless_move() {
        for nodes in [3, 4, 6, 12] {
            let mut partitions = on_three_nodes(&[1000; 12]);
            let moves = carry_out(&mut partitions, &zones(nodes, 1), true);
            assert_eq!(moves as u64, 36 - 3 * 36 / nodes);
            assert!(
                partitions
                    .iter()
                    .flat_map(|it| &it.voters)
                    .counts()
                    .values()
                    .all(|&it| it as u64 == 36 / nodes)
            );
            assert!(
                partitions
                    .iter()
                    .map(|it| it.leader)
                    .counts()
                    .values()
                    .all(|&it| it as u64 == 12 / nodes)
            );
        }
    }

    #[test]
    fn a_drain_moves_only_that_nodes_replicas() {
        let mut partitions = on_three_nodes(&[5, 1 << 30, 7, 9]);
        let mut rest = zones(5, 1);
        rest.remove(&2);
        assert_eq!(carry_out(&mut partitions, &rest, false), 4);
        assert!(
            partitions
                .iter()
                .all(|it| it.voters.is_superset(&[1, 3].into()) && !it.voters.contains(&2))
        );
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(200))]

        #[test]
        fn zones_stay_apart_and_a_second_run_has_nothing_to_do(
            sizes in prop::collection::vec(0..1u64 << 32, 1..24),
            nodes in 3..13u64,
            zone_count in 1..4u64,
        ) {
            let zones = zones(nodes, zone_count);
            let mut partitions = on_three_nodes(&sizes);
            carry_out(&mut partitions, &zones, true);
            for partition in &partitions {
                prop_assert_eq!(partition.voters.len(), 3);
                prop_assert_eq!(partition.voters.iter().map(|id| &zones[id]).unique().count() as u64, zone_count);
            }
            prop_assert_eq!(plan(&partitions, &zones, true), []);
        }
    }
}
