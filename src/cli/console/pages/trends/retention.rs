//! Of those who were there on one day, how many were there on each of the next.

use maud::{Markup, html};

use super::days::Days;
use crate::api::*;
use crate::cli::console::view::numbers::{exact, percent};
use crate::cli::console::view::*;
use crate::grpc::Remote;

const COHORTS: usize = 14;
const FOLLOWING: usize = 7;
/// The part of the shades on which text can be read.
const READABLE: f64 = 0.55;

/// `counts` has one for each day.
pub async fn view(remote: &Remote, days: &Days, counts: &[Option<u64>]) -> Result<Markup> {
    let Days { days, are_dates } = days;
    let mut rows = Vec::new();
    for (place, cohort) in days.iter().enumerate().skip(days.len().saturating_sub(COHORTS)) {
        let (Some(key), Some(size)) = (&cohort.key, counts[place]) else { continue };
        let mut returned = Vec::new();
        for later in days[place + 1..].iter().take(FOLLOWING) {
            returned.push(match &later.key {
                Some(later) => Some(count_both(remote, key, later).await?),
                None => None,
            });
        }
        rows.push((&cohort.label, size, returned));
    }
    let shares =
        rows.iter().flat_map(|it| it.2.iter().flatten().map(|&count| count as f64 / it.1 as f64));
    let highest = shares.fold(0.0, f64::max);
    let step = if *are_dates { "Day" } else { "Key" };
    let body = html! {
        p.quiet { "The share of each row's bits that are also set in the keys after it." }
        div.scrolls {
            table.retention {
                thead { tr {
                    th scope="col" { (step) }
                    th.number scope="col" { "Set bits" }
                    @for later in 1..=FOLLOWING { th scope="col" { (step) " +" (later) } }
                } }
                tbody {
                    @for (label, size, returned) in rows {
                        tr {
                            th scope="row" { (name(label)) }
                            td.number { (exact(size)) }
                            @for count in returned { (cell(count, size, highest)) }
                        }
                    }
                }
            }
        }
    };
    Ok(card("Retention", body))
}

async fn count_both(remote: &Remote, first: &str, second: &str) -> Result<u64> {
    let keys = vec![first.into(), second.into()];
    let request =
        CombineRequest { operation: BitOperation::And.into(), keys, ..Default::default() };
    Ok(remote.call(request).await?.count())
}

fn cell(count: Option<u64>, size: u64, highest: f64) -> Markup {
    let Some(count) = count.filter(|_| size > 0) else { return html! { td.quiet { "–" } } };
    let share = count as f64 / size as f64;
    html! { td class=(shade(READABLE * share / highest)) title={ (exact(count)) " of " (exact(size)) } { (percent(share)) } }
}
