//! A consumer group: how far behind it is, who holds what, and the means to mend it.

mod consumers;
mod dead_letters;
mod pending;
mod policy;
mod seek;

use maud::{Markup, html};

pub use self::dead_letters::count as dead_letter_count;
pub use self::policy::change as policy_change;
use crate::api::*;
use crate::cli::console::history::{Reading, now_ms};
use crate::cli::console::link::Link;
use crate::cli::console::state::Console;
use crate::cli::console::view::chart::{Unit, time_chart};
use crate::cli::console::view::numbers::{exact, rough};
use crate::cli::console::view::*;
use crate::cli::lists;

pub async fn page(console: &Console, link: &Link) -> Result<Page> {
    let remote = &console.remote;
    let key = link.text("key");
    let group = lists::group(remote, key, link.text("group")).await?;
    let series = console.history.group(key, &group, now_ms());
    let view = link.get("view").unwrap_or("consumers");
    let tab = match view {
        "pending" => pending::view(remote, link, pending::Wanted::InWork).await?,
        "held-back" => pending::view(remote, link, pending::Wanted::HeldBack).await?,
        "dead-letters" => dead_letters::view(remote, link, &group).await?,
        "policy" => policy::form(link, &group),
        "seek" => seek::form(link, &group),
        _ => consumers::view(remote, link).await?,
    };
    let views = [
        ("consumers", "Consumers", group.consumers),
        ("pending", "Pending", Some(group.in_work())),
        ("held-back", "Held back", Some(group.held_back())),
        ("dead-letters", "Dead letters", group.waiting_dead_letters),
        ("policy", "Policy", None),
        ("seek", "Seek", None),
    ];
    let body = html! {
        div #summary .stack data-live {
            (figures(link, &group, &console.history.latest().0))
            (time_chart("Lag", Unit::Count, &series, &[
                ("lag", |it| Some(it.lag as f64)),
                ("pending", |it| Some(it.pending as f64)),
            ]))
            (tabs(link, view, &views))
        }
        section.card { (tab) }
    };
    let tools = html! {
        (badge(Tone::Plain, "group"))
        span.spacer {}
        (action_button(&link.base(), "delete-group", "Delete…"))
    };
    Ok(Page { tools, ..Page::under_key(key, &group.name, body) })
}

/// Only the overview has the ages, so they show for the groups that are in it.
fn figures(link: &Link, group: &GroupInfo, reading: &Reading) -> Markup {
    let mut listed = reading.overview.iter().flat_map(|it| &it.groups);
    let listed = listed
        .find(|it| it.key == link.text("key") && it.group.iter().any(|it| it.name == group.name));
    let age =
        |age: Option<prost_types::Duration>| html! { @if age.is_some() { "oldest " (rough(age)) } };
    let is_unserved =
        listed.is_some_and(|it| it.active_consumers() == 0) && group.undelivered() > 0;
    html! {
        dl.figures.card {
            (noted_figure("Lag", exact(group.undelivered()), Tone::Plain, age(listed.and_then(|it| it.lag_age))))
            (noted_figure("Pending", exact(group.in_work()), Tone::Plain, age(listed.and_then(|it| it.oldest_pending_age))))
            (noted_figure("Connected", group.connected_consumers(), Tone::Warning.when(is_unserved),
                format!("of {} known", exact(group.consumers()))))
            (figure("Redeliveries", exact(group.redeliveries)))
            (noted_figure("Dead letters", dead_letter_count(link, group), Tone::Bad.when(group.waiting_dead_letters() > 0),
                format!("of {} ever", exact(group.dead_letters()))))
            @if group.lost > 0 { (noted_figure("Lost", exact(group.lost), Tone::Bad, "removed before they were done")) }
        }
    }
}
