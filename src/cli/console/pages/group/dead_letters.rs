//! A group's dead letters, by reason and one by one.

use maud::{Markup, html};

use crate::api::*;
use crate::cli::console::link::Link;
use crate::cli::console::pages::stream::entries::LISTED_VALUE_BYTES;
use crate::cli::console::view::numbers::{counted, exact, relative_ms};
use crate::cli::console::view::*;
use crate::cli::dead_letters::{Choice, DeadLetter, DeadLetters, Reasons};
use crate::cli::times::parse_id;
use crate::grpc::Remote;
use crate::structures::stream::EntryId;

/// Reasons are counted over this many reads of up to 1,000 letters.
const READS_MAX: usize = 100;
const REASONS_SHOWN: usize = 12;

/// How many wait, as a link to them. `group_link` is the group's page.
pub fn count(group_link: &Link, group: &GroupInfo) -> Markup {
    html! {
        @match group.waiting_dead_letters {
            None => span.quiet { "–" },
            Some(0) if !group.waiting_dead_letters_is_lower_bound => "0",
            Some(count) => a.bad href=(group_link.view("dead-letters")) {
                (exact(count)) @if group.waiting_dead_letters_is_lower_bound { "+" }
            },
        }
    }
}

pub async fn view(remote: &Remote, link: &Link, group: &GroupInfo) -> Result<Markup> {
    if group.dead_letter_key().is_none() {
        let advice = html! { a href=(link.view("policy")) { "Name one in its policy" } ", and entries that keep failing will go there." };
        return Ok(empty("The group has no dead-letter stream.", advice));
    }
    let letters = DeadLetters::open(remote, link.text("key"), &group.name, None).await?;
    let reasons = letters.reasons(&Choice::default(), READS_MAX).await?;
    if reasons.counts.is_empty() && !reasons.is_partial {
        return Ok(empty(
            "No dead letters.",
            html! { "They would be in " (name(&letters.dead_letter_key)) "." },
        ));
    }
    let choice = Choice { reason: link.get("reason").map(String::from), ..Choice::default() };
    let start = link.parse_with("start", parse_id)?.unwrap_or(EntryId::MIN);
    let page = letters.page(&choice, start, PAGE_ROWS).await?;
    let here = link.without(&["id", "only"]);
    Ok(html! {
        (by_reason(link, &reasons))
        form.stack method="post" action=(here) {
            div.row {
                label.check { input type="checkbox" data-select-all; "Select all" }
                button name="action" value="redrive" { "Redrive selected" }
                button name="action" value="discard" { "Discard selected…" }
                span.spacer {}
                span.quiet {
                    @if choice.reason.is_some() { "Only one reason (" a href=(link.base()) { "show all" } "). " }
                    "Oldest first, from " a href=(Link::to_key(&letters.dead_letter_key)) { (name(&letters.dead_letter_key)) }
                }
            }
            div { @for letter in &page.letters { (row(&here, &letters.dead_letter_key, letter)) } }
            @if page.letters.is_empty() { (empty("None on this page.", "")) }
        }
        (pager(link, page.next))
    })
}

fn reason(reason: &str) -> Markup {
    html! { @if reason.is_empty() { i { "no reason given" } } @else { (name(reason)) } }
}

fn by_reason(link: &Link, reasons: &Reasons) -> Markup {
    let (shown, rest) = reasons.counts.split_at(reasons.counts.len().min(REASONS_SHOWN));
    let others = reasons.others + rest.iter().map(|it| it.letters).sum::<u64>();
    let most = shown.first().map_or(1, |it| it.letters);
    let rows = html! {
        @for count in shown {
            @let only = link.base().with("reason", &count.reason);
            tr {
                td.wide { a href=(only) aria-current=[(link.get("reason") == Some(&count.reason)).then_some("true")] { (reason(&count.reason)) } }
                td.number { (share_bar(count.letters as f64 / most as f64)) span.held { (exact(count.letters)) } }
                td.number { (relative_ms(count.first_id.ms as i64)) }
                td.number { (relative_ms(count.last_id.ms as i64)) }
                td.number { (action_button(&only, "redrive-all", "Redrive these…")) }
            }
        }
        @if others > 0 { tr { td.quiet { "Other reasons" } td.number { (exact(others)) } td colspan="3" {} } }
    };
    html! {
        div #reasons .stack {
            div.heading {
                h2 { "By reason" }
                @if reasons.is_partial { span.quiet { "Only the oldest were counted." } }
                span.spacer {}
                (action_button(&link.base(), "redrive-all", "Redrive all…"))
            }
            (table(&["Reason", "#Letters", "#First", "#Latest", ""], rows))
        }
    }
}

fn row(link: &Link, dead_letter_key: &str, letter: &DeadLetter) -> Markup {
    html! {
        div.entry {
            input type="checkbox" name="id" value=(letter.id) aria-label={ "Select " (letter.original_id) };
            details {
                summary {
                    span.id { (letter.original_id) }
                    (badge(Tone::Bad, reason(&letter.reason)))
                    span.preview { (preview(&letter.fields)) }
                }
                (fields(&letter.fields, LISTED_VALUE_BYTES))
                p.quiet {
                    "Given up " (relative_ms(letter.id.ms as i64)) ", after " (counted(letter.deliveries, "delivery", "deliveries"))
                    ": " (reason(&letter.reason)) ". "
                    a href=(Link::to_entry(dead_letter_key, &letter.id.to_text())) { "Open on its own page" }
                }
            }
            // Its own parameter, so that the boxes which are ticked do not go with it.
            button formaction=(link.with("only", letter.id)) name="action" value="redrive" { "Redrive" }
        }
    }
}
