//! Deleting a key, a group, a consumer or a delayed entry.

use maud::html;

use super::form::{Form, Outcome};
use crate::api::*;
use crate::cli::console::link::Link;
use crate::cli::console::view::name;
use crate::cli::console::view::numbers::counted;
use crate::cli::lists;

pub async fn key(form: &Form<'_>) -> Result<Outcome> {
    if !form.is_confirmed() {
        let effect = html! { b { (name(&form.key())) } " goes, with all that it holds. That cannot be undone." };
        return Ok(form.ask("Delete this key?", effect, "Delete"));
    }
    let request = KeyServiceDeleteRequest { keys: vec![form.key()], ..Default::default() };
    let deleted = form.remote.call(request).await?.deleted();
    let notice = if deleted > 0 { "Deleted the key." } else { "The key had gone already." };
    Ok(Outcome::Done { notice: notice.into(), next: Link::to("keys") })
}

pub async fn group(form: &Form<'_>) -> Result<Outcome> {
    if !form.is_confirmed() {
        let group = lists::group(form.remote, &form.key(), &form.group()).await?;
        let effect = html! {
            b { (name(&group.name)) } " loses its place in " (name(&form.key())) ", with "
            (counted(group.undelivered(), "entry", "entries")) " to read. It loses its policy and "
            (counted(group.in_work(), "pending entry", "pending entries"))
            ", and its subscriptions end. The stream keeps its entries. That cannot be undone."
        };
        return Ok(form.ask("Delete this group?", effect, "Delete"));
    }
    let request = DeleteGroupRequest { key: form.key(), group: form.group(), ..Default::default() };
    let deleted = form.remote.call(request).await?.deleted();
    let notice = if deleted { "Deleted the group." } else { "The group had gone already." };
    Ok(Outcome::Done { notice: notice.into(), next: Link::to_key(&form.key()).view("groups") })
}

pub async fn consumer(form: &Form<'_>) -> Result<Outcome> {
    let consumer = form.link.text("consumer");
    if !form.is_confirmed() {
        let group = lists::group(form.remote, &form.key(), &form.group()).await?;
        let effect = html! {
            "Any entries that " b { (name(consumer)) } " holds "
            @if group.policy.is_some() {
                "go to other consumers."
            } @else {
                "are dropped, and never delivered again, since the group has no policy. To keep them, give it one first."
            }
        };
        return Ok(form.ask("Remove this consumer?", effect, "Remove"));
    }
    let request = DeleteConsumerRequest {
        key: form.key(),
        group: form.group(),
        consumer: consumer.into(),
        ..Default::default()
    };
    let held = form.remote.call(request).await?.pending();
    Ok(form
        .done(format!("Removed the consumer, which held {}.", counted(held, "entry", "entries"))))
}

pub async fn delayed_entry(form: &Form<'_>) -> Result<Outcome> {
    let handle = form.link.text("handle");
    if !form.is_confirmed() {
        let effect = html! { span.id { (handle) } " will never be added to " (name(&form.key())) ". That cannot be undone." };
        return Ok(form.ask("Cancel this delayed entry?", effect, "Cancel the entry"));
    }
    let request = CancelDelayedRequest {
        key: form.key(),
        handles: vec![handle.into()],
        ..Default::default()
    };
    match form.remote.call(request).await?.cancelled() {
        0 => Err(Error::invalid("the entry", "was due already, or was cancelled before")),
        _ => Ok(form.done("Cancelled the entry.")),
    }
}
