//! Where to split.

use crate::format::Slots;

/// The new partitions that make `ranges` into so many, as even as they can be, in the order of making them.
/// Each is cut from the end of its parent, so no key changes partition twice.
pub fn splits(ranges: &[Slots], wanted: usize) -> Vec<Slots> {
    let mut pieces = vec![1; ranges.len()];
    for _ in ranges.len()..wanted {
        let width = |&at: &usize| f64::from(ranges[at].width()) / f64::from(pieces[at]);
        let widest = (0..ranges.len()).max_by(|a, b| width(a).total_cmp(&width(b)));
        pieces[widest.expect("there is a partition")] += 1;
    }
    let cut = |(range, pieces): (&Slots, u32)| {
        let Slots { first, end } = *range;
        let edge = move |number: u32| first + (end - first) * number / pieces;
        (1..pieces).rev().map(move |number| Slots { first: edge(number), end: edge(number + 1) })
    };
    ranges.iter().zip(pieces).flat_map(cut).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rounds::Layout;

    #[test]
    fn a_run_that_stops_after_any_split_goes_on_to_even_partitions() {
        for wanted in [2, 3, 7, 12, 100] {
            for made in 0..wanted {
                let mut ranges = vec![Slots::ALL];
                ranges.extend(splits(&ranges, wanted).into_iter().take(made));
                ranges = Layout::new(ranges).all().unwrap().into();
                ranges.extend(splits(&ranges, wanted));
                let layout = Layout::new(ranges);
                let widths = Vec::from_iter(layout.all().unwrap().iter().map(|it| it.width()));
                assert_eq!(widths.len(), wanted);
                assert!(
                    widths.iter().all(|width| width.abs_diff(16384 / wanted as u32) <= 1),
                    "{widths:?}"
                );
            }
        }
    }
}
