//! A group's policy as a form, and the change that a filled form asks for.
//!
//! The form carries what it showed. Only fields that differ from that are sent, so it undoes no change
//! that someone else has made meanwhile.

use itertools::Itertools;
use maud::{Markup, html};

use crate::api::*;
use crate::cli::console::link::Link;
use crate::cli::console::typed;
use crate::cli::console::view::readable;
use crate::cli::times::{format_duration, parse_duration};

struct Setting {
    name: &'static str,
    label: &'static str,
    /// What holds while it is blank.
    usual: &'static str,
    help: &'static str,
    field: PolicyField,
    show: fn(&GroupPolicy) -> String,
}

fn count(count: u64) -> String {
    if count > 0 { count.to_string() } else { String::new() }
}

fn duration(duration: Option<prost_types::Duration>) -> String {
    duration.map(format_duration).unwrap_or_default()
}

const SETTINGS: [Setting; 9] = [
    Setting {
        name: "ack_deadline",
        label: "Acknowledgement deadline",
        usual: "none",
        help: "After this long, such as 30s, an entry goes to another consumer.",
        field: PolicyField::AckDeadline,
        show: |it| duration(it.ack_deadline),
    },
    Setting {
        name: "max_deliveries",
        label: "Most deliveries",
        usual: "no limit",
        help: "After this many have failed, an entry is a dead letter.",
        field: PolicyField::MaxDeliveries,
        show: |it| count(it.max_deliveries),
    },
    Setting {
        name: "dead_letter_key",
        label: "Dead-letter stream",
        usual: "none",
        help: "It is created if needed.",
        field: PolicyField::DeadLetterKey,
        show: |it| readable(&it.dead_letter_key),
    },
    Setting {
        name: "backoff",
        label: "First back-off",
        usual: "about 1s",
        help: "The wait after a failure, which doubles each time. 0s is none.",
        field: PolicyField::Backoff,
        show: |it| duration(it.backoff.and_then(|it| it.initial)),
    },
    Setting {
        name: "backoff_max",
        label: "Longest back-off",
        usual: "64 times the first",
        help: "Where the doubling stops.",
        field: PolicyField::Backoff,
        show: |it| duration(it.backoff.and_then(|it| it.max)),
    },
    Setting {
        name: "max_pending",
        label: "Most pending",
        usual: "no limit",
        help: "For all consumers together.",
        field: PolicyField::MaxPending,
        show: |it| count(it.max_pending),
    },
    Setting {
        name: "order_by_field",
        label: "Order by field",
        usual: "no order",
        help: "Entries that share its value go one at a time.",
        field: PolicyField::OrderByField,
        show: |it| readable(&it.order_by_field),
    },
    Setting {
        name: "max_held_back",
        label: "Most held back",
        usual: "100,000",
        help: "With an order, the group reads no further than this.",
        field: PolicyField::MaxHeldBack,
        show: |it| count(it.max_held_back),
    },
    Setting {
        name: "idle_consumer_timeout",
        label: "Idle consumer timeout",
        usual: "none",
        help: "A consumer that holds nothing is removed after this long.",
        field: PolicyField::IdleConsumerTimeout,
        show: |it| duration(it.idle_consumer_timeout),
    },
];

impl Setting {
    fn shown_name(&self) -> String {
        format!("shown_{}", self.name)
    }
}

pub fn form(link: &Link, group: &GroupInfo) -> Markup {
    let policy = group.policy.clone().unwrap_or_default();
    html! {
        @if group.policy.is_none() { p.quiet { "The group has no policy, so it behaves as in Redis: nothing is delivered again by itself." } }
        form.stack method="post" action=(link.base()) {
            div.settings {
                @for setting in &SETTINGS {
                    @let current = (setting.show)(&policy);
                    input type="hidden" name=(setting.shown_name()) value=(link.get(&setting.shown_name()).unwrap_or(&current));
                    label {
                        span { (setting.label) }
                        input name=(setting.name) value=(link.get(setting.name).unwrap_or(&current)) placeholder=(setting.usual) spellcheck="false";
                        small { (setting.help) }
                    }
                }
            }
            div.row { button.primary name="action" value="set-policy" { "Save" } }
        }
    }
}

pub fn change(form: &Link) -> Result<UpdateGroupPolicyRequest> {
    let is_changed = |field| {
        SETTINGS
            .iter()
            .any(|it| it.field == field && form.text(it.name) != form.text(&it.shown_name()))
    };
    let is_blank =
        |field| SETTINGS.iter().all(|it| it.field != field || form.text(it.name).trim().is_empty());
    let unchanged =
        Vec::from_iter(SETTINGS.iter().filter(|it| !is_changed(it.field)).map(|it| it.name));
    let changes = form.without(&unchanged);
    let duration = |name| changes.parse_with(name, parse_duration);
    let count = |name| match changes.parse_with(name, typed::count)? {
        Some(0) => Err(Error::invalid(name.replace('_', " "), "must be at least 1, or blank")),
        count => Ok(count.unwrap_or(0)),
    };
    let backoff = Backoff { initial: duration("backoff")?, max: duration("backoff_max")? };
    let policy = GroupPolicy {
        ack_deadline: duration("ack_deadline")?,
        max_deliveries: count("max_deliveries")?,
        dead_letter_key: typed::name(changes.text("dead_letter_key").trim()),
        order_by_field: typed::name(changes.text("order_by_field").trim()),
        backoff: (backoff != Backoff::default()).then_some(backoff),
        max_pending: count("max_pending")?,
        max_held_back: count("max_held_back")?,
        idle_consumer_timeout: duration("idle_consumer_timeout")?,
    };
    let cleared = SETTINGS.iter().map(|it| it.field).filter(|&it| is_changed(it) && is_blank(it));
    Ok(UpdateGroupPolicyRequest {
        key: form.text("key").into(),
        group: form.text("group").into(),
        policy: Some(policy),
        clear: cleared.dedup().map(i32::from).collect(),
        ..Default::default()
    })
}
