//! The cluster's time, which takes a majority's clocks to move.
//!
//! The leader stamps records, and followers show its time. It keeps that between two bounds: the
//! time that a majority of the voters' clocks have reached, and the time that a majority have not
//! passed. With every clock known, both are the median. With a bare majority they are the earliest
//! and the latest, and between those the time runs on as it did.

use super::cluster::Cluster;
use crate::api::{Error, Result};
use crate::partition::Reading;

#[derive(Debug, PartialEq)]
struct Bounds<T> {
    earliest: T,
    latest: T,
}

/// `answers` has a clock for each voter that has answered, or `None` from a release that reports
/// none. The clocks that there are must then do.
fn bounds<T: Copy + Ord>(answers: &[Option<T>], voters: usize) -> Option<Bounds<T>> {
    let majority = voters / 2 + 1;
    let mut clocks = Vec::from_iter(answers.iter().copied().flatten());
    if answers.len() < majority || clocks.is_empty() {
        return None;
    }
    clocks.sort_unstable();
    let needed = majority.min(clocks.len());
    Some(Bounds { earliest: clocks[clocks.len() - needed], latest: clocks[needed - 1] })
}

/// Sets the leader's clock, and returns its upper bound. It fails until a majority has answered, and
/// no record may be stamped meanwhile.
pub fn set_as_leader(cluster: &Cluster) -> Result<Reading> {
    let clock = cluster.partition().clock();
    let own = clock.own();
    let voters = Vec::from_iter(cluster.raft()?.voter_ids());
    let answers = {
        let reports = cluster.reports.lock();
        let answer = |id: &u64| match reports.get(id) {
            _ if *id == cluster.id() => Some(Some(own)),
            report => report.map(|it| it.clock),
        };
        Vec::from_iter(voters.iter().filter_map(answer))
    };
    let Bounds { earliest, latest } =
        bounds(&answers, voters.len()).ok_or_else(Error::no_quorum)?;
    let agreed = clock.shown().clamp(earliest, latest);
    // The others' readings are late by the time that they took to come.
    clock.show(if own.is_near(agreed) { own } else { agreed });
    Ok(latest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_minority_of_clocks_moves_the_time() {
        let of = |answers: &[Option<u64>], voters| {
            bounds(answers, voters).map(|it| (it.earliest, it.latest))
        };
        assert_eq!(of(&[Some(900), Some(5), Some(6)], 3), Some((6, 6)));
        assert_eq!(of(&[Some(900), Some(5)], 3), Some((5, 900)));
        assert_eq!(of(&[Some(900)], 3), None);
        assert_eq!(of(&[Some(900), Some(900), Some(5), Some(6)], 4), Some((6, 900)));
        assert_eq!(of(&[Some(900), Some(900), Some(5), Some(6), Some(0)], 5), Some((6, 6)));
        // In an upgrade.
        assert_eq!(of(&[Some(900), Some(5), None], 3), Some((5, 900)));
        assert_eq!(of(&[Some(5), None], 3), Some((5, 5)));
    }
}
