//! How many elements two sketches share, by maximum likelihood.
//!
//! The model is that of Ertl's "New cardinality estimation methods for HyperLogLog sketches": three
//! disjoint sets (only in the first, only in the second, and shared), each of Poisson size. Comparing
//! the sketches register by register tells far more than three counts do. The bounds are where the
//! profile likelihood of the shared size has fallen by the 95% margin.
//!
//! It takes about 10 ms, whatever the sizes.

use libm::{expm1, log};

use super::estimate::{DEVIATIONS, Estimate, RANK_MAX};
use super::{REGISTERS, Sketch, union};

/// Each step of a search leaves at most 62% of its interval.
const SEARCH_STEPS: usize = 32;

/// For one rank, how many registers have it: in one sketch below or above the other's, or in both.
#[derive(Clone, Copy, Default, PartialEq)]
struct Tally {
    lower: [f64; 2],
    higher: [f64; 2],
    equal: f64,
}

struct Evidence {
    /// Only the ranks that occur.
    tallies: Vec<(usize, Tally)>,
    sizes: [f64; 2],
}

impl Evidence {
    fn of(sketches: [&Sketch; 2]) -> Self {
        let [first, second] = sketches.map(|sketch| {
            let mut ranks = vec![0; REGISTERS];
            union([sketch])
                .observations()
                .for_each(|it| ranks[it.index] = usize::from(it.rank).min(RANK_MAX));
            ranks
        });
        let mut tallies = [Tally::default(); RANK_MAX + 1];
        for ranks in first.into_iter().zip(second).map(<[usize; 2]>::from) {
            let high = usize::from(ranks[1] > ranks[0]);
            if ranks[0] == ranks[1] {
                tallies[ranks[0]].equal += 1.0;
            } else {
                tallies[ranks[high]].higher[high] += 1.0;
                tallies[ranks[1 - high]].lower[1 - high] += 1.0;
            }
        }
        let tallies =
            tallies.into_iter().enumerate().filter(|it| it.1 != Tally::default()).collect();
        Self { tallies, sizes: sketches.map(|sketch| super::union_count(&[sketch]) as f64) }
    }

    fn log_likelihood(&self, own: [f64; 2], shared: f64) -> f64 {
        let term = |registers: f64, log_chance: f64| {
            if registers > 0.0 { registers * log_chance } else { 0.0 }
        };
        let of_rank = |&(rank, Tally { lower, higher, equal }): &(usize, Tally)| {
            // The rate at which one element offers a given register this rank, and also a higher one.
            let rate = 1.0 / (REGISTERS as f64 * (1_u64 << rank.min(RANK_MAX - 1)) as f64);
            let log_none_higher = |size: f64| if rank < RANK_MAX { -size * rate } else { 0.0 };
            let reaches = |size: f64| if rank > 0 { -expm1(-size * rate) } else { 1.0 };
            let by_shared = reaches(shared);
            let by_own = own.map(reaches);
            let either = |chance: f64| by_shared + (1.0 - by_shared) * chance;

            let mut sum = term(
                equal,
                log_none_higher(own[0] + own[1] + shared) + log(either(by_own[0] * by_own[1])),
            );
            for side in 0..2 {
                // A higher register owes nothing to the shared set, which would have raised both.
                sum += term(higher[side], log_none_higher(own[side]) + log(by_own[side]));
                sum += term(
                    lower[side],
                    log_none_higher(own[side] + shared) + log(either(by_own[side])),
                );
            }
            sum
        };
        self.tallies.iter().map(of_rank).sum()
    }

    /// The best that the two other sizes can do. They hardly interact, so each is fitted in turn.
    fn profile(&self, shared: f64) -> f64 {
        let mut own = self.sizes.map(|size| (size - shared).max(1.0));
        for side in [0, 1, 0] {
            let with = |size| if side == 0 { [size, own[1]] } else { [own[0], size] };
            own[side] =
                peak(room_above(self.sizes[side]), |size| self.log_likelihood(with(size), shared));
        }
        self.log_likelihood(own, shared)
    }
}

/// Surely more than a set that was estimated at this size.
fn room_above(size: f64) -> f64 {
    1.25 * size + 10.0
}

/// Where a function with one peak between 0 and `end` has it, by golden-section search.
fn peak(end: f64, height: impl Fn(f64) -> f64) -> f64 {
    const GOLDEN: f64 = 0.618_033_988_749_895;
    // `best` is nearer to `near` than to `far`, which may be on either side.
    let mut near = end;
    let mut far = 0.0;
    let mut best = (GOLDEN * end, height(GOLDEN * end));
    for _ in 0..SEARCH_STEPS {
        let place = near + GOLDEN * (far - near);
        match (place, height(place)) {
            trial if trial.1 > best.1 => (near, best) = (best.0, trial),
            _ => (near, far) = (place, near),
        }
    }
    best.0
}

/// Where `is_plausible` ends on the way from `inside` to `outside`.
fn edge(mut inside: f64, mut outside: f64, is_plausible: impl Fn(f64) -> bool) -> f64 {
    for _ in 0..SEARCH_STEPS * 2 / 3 {
        let middle = inside.midpoint(outside);
        *(if is_plausible(middle) { &mut inside } else { &mut outside }) = middle;
    }
    outside
}

pub fn overlap(first: &Sketch, second: &Sketch) -> Estimate {
    let evidence = Evidence::of([first, second]);
    // Where one sketch has a register and the other none, nothing in that register is shared.
    if evidence
        .tallies
        .iter()
        .all(|&(rank, it)| rank == 0 || it.lower == [0.0; 2] && it.equal == 0.0)
    {
        return Estimate { count: 0, lower: 0, upper: 0 };
    }
    let end = room_above(evidence.sizes[0].min(evidence.sizes[1]));
    let shared = peak(end, |shared| evidence.profile(shared));
    let floor = evidence.profile(shared) - DEVIATIONS * DEVIATIONS / 2.0;
    let [lower, upper] =
        [0.0, end].map(|outside| edge(shared, outside, |it| evidence.profile(it) >= floor));
    Estimate { count: shared.round() as u64, lower: lower as u64, upper: upper.ceil() as u64 }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    fn sketch(seed: u64, elements: Range<u64>) -> Sketch {
        let mut sketch = Sketch::default();
        let elements = Vec::from_iter(elements.map(|it| (seed << 32 | it).to_le_bytes()));
        sketch.add(elements.iter().map(|it| &it[..]));
        sketch
    }

    fn holds(estimate: Estimate, truth: u64) -> bool {
        (estimate.lower..=estimate.upper).contains(&truth)
    }

    /// With 95% coverage, 200 trials fall below 90% about once in a thousand sets of seeds.
    #[test]
    fn the_bounds_of_an_overlap_cover_the_truth() {
        let cases = [
            (30_000, 30_000, 100),
            (30_000, 300, 200),
            (2000, 2000, 20_000),
            (40, 30, 5),
            (9000, 0, 3000),
        ];
        let mut covered = 0;
        let mut joint_error = 0.0;
        let mut subtracted_error = 0.0;
        for (seed, (only_first, only_second, shared)) in (0..200).zip(cases.into_iter().cycle()) {
            let first = sketch(seed, 0..only_first + shared);
            let second = sketch(seed, only_first..only_first + shared + only_second);
            let estimate = overlap(&first, &second);
            assert!(holds(estimate, estimate.count), "{estimate:?}");
            assert!(estimate.upper - estimate.lower < 1500, "{estimate:?} says too little");
            covered += u32::from(holds(estimate, shared));
            let subtracted = (first.count() + second.count()) as f64
                - super::super::union_count(&[&first, &second]) as f64;
            joint_error += (estimate.count as f64 - shared as f64).abs();
            subtracted_error += (subtracted - shared as f64).abs();
        }
        println!(
            "{covered} of 200 covered, with {:.2} of the error of subtraction",
            joint_error / subtracted_error
        );
        assert!(covered >= 180 && joint_error < subtracted_error);
    }

    #[test]
    fn a_small_overlap_of_large_sets_is_not_claimed() {
        let estimate = overlap(&sketch(1, 0..500_000), &sketch(1, 499_900..1_000_000));
        assert!(estimate.lower == 0 && estimate.upper > 100, "{estimate:?}");
        assert_eq!(overlap(&sketch(1, 0..9), &Sketch::default()).upper, 0);
    }

    #[test]
    fn the_bounds_of_a_count_cover_the_truth() {
        for size in [1, 150, 3000, 40_000] {
            let covered = (0..100)
                .filter(|&seed| holds(Estimate::around(sketch(seed, 0..size).count()), size));
            assert!(covered.count() >= 90, "of {size}");
        }
    }
}
