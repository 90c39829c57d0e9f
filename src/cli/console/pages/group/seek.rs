//! The form that moves a group to a time.

use maud::{Markup, html};

use crate::api::GroupInfo;
use crate::cli::console::link::Link;
use crate::cli::console::view::input;

pub fn form(link: &Link, group: &GroupInfo) -> Markup {
    html! {
        p {
            "The group has been given the entries up to " span.id { (group.last_delivered_id) }
            ". An earlier time has it work through entries again, and a later one skips entries."
        }
        form.row method="post" action=(link.base()) {
            (input(link, "time", "Go on from (UTC)", "10m ago, 2026-05-12 09:00, start, end or an ID"))
            button.primary name="action" value="seek" { "Seek…" }
        }
    }
}
