//! Redriving and discarding dead letters.

use maud::html;

use super::form::{Form, Outcome};
use crate::api::*;
use crate::cli::console::view::name;
use crate::cli::console::view::numbers::{counted, exact};
use crate::cli::dead_letters::{Choice, DeadLetters, Redriven};
use crate::cli::times::parse_id;
use crate::structures::stream::EntryId;

/// Redriven entries take memory until they are acknowledged, so one click gives back no more.
const REDRIVEN_MAX: u64 = 100_000;

fn letters(count: u64) -> String {
    counted(count, "dead letter", "dead letters")
}

async fn open<'a>(form: &Form<'a>) -> Result<DeadLetters<'a>> {
    DeadLetters::open(form.remote, &form.key(), &form.group(), None).await
}

/// Never empty, which would choose all.
fn selected(form: &Form) -> Result<Choice> {
    let texts = form.link.get("only").map_or_else(|| form.link.all("id"), |id| vec![id]);
    let ids = texts.into_iter().map(parse_id).collect::<anyhow::Result<_>>();
    let choice =
        Choice { ids: ids.map_err(|_| Error::invalid("id", "is not an ID"))?, ..Choice::default() };
    if choice.ids.is_empty() {
        return Err(Error::invalid("no dead letter", "is selected"));
    }
    Ok(choice)
}

/// Goes back to the letters of the same reason, if only those were shown.
fn done(form: &Form, notice: String) -> Outcome {
    Outcome::Done { notice, next: form.link.without(&["action", "confirmed", "id", "only"]) }
}

pub async fn redrive(form: &Form<'_>) -> Result<Outcome> {
    let redriven = open(form).await?.redrive(&selected(form)?, REDRIVEN_MAX).await?;
    Ok(done(form, report(redriven)))
}

pub async fn redrive_all(form: &Form<'_>) -> Result<Outcome> {
    let choice = Choice { reason: form.link.get("reason").map(String::from), ..Choice::default() };
    if !form.is_confirmed() {
        let effect = html! {
            b { (name(&form.group())) } " gets back "
            @if let Some(reason) = &choice.reason { "its dead letters with the reason " b { (name(reason)) } }
            @else { "all its dead letters" }
            ", up to " (exact(REDRIVEN_MAX)) " at a time. If the cause still stands, they will fail again."
        };
        return Ok(form.ask("Redrive these dead letters?", effect, "Redrive them"));
    }
    Ok(form.done(report(open(form).await?.redrive(&choice, REDRIVEN_MAX).await?)))
}

fn report(Redriven { redriven, left }: Redriven) -> String {
    let mut report = format!("Redrove {}.", letters(redriven));
    if left > 0 {
        report += &format!(
            " Left {}, whose entries the group has pending or has yet to read.",
            exact(left)
        );
    }
    report
}

pub async fn discard(form: &Form<'_>) -> Result<Outcome> {
    let choice = selected(form)?;
    if !form.is_confirmed() {
        let question = format!("Discard {}?", letters(choice.ids.len() as u64));
        let effect = html! {
            "These leave the dead-letter stream, and can never be redriven: "
            @for id in &choice.ids { span.id { (id) } " " }
        };
        return Ok(form.ask(&question, effect, "Discard"));
    }
    // The policy may name another stream by now, in which these IDs are other entries.
    let stream = open(form).await?;
    let found = stream.page(&choice, EntryId::MIN, choice.ids.len()).await?.letters;
    let ids = Vec::from_iter(found.iter().map(|letter| letter.id.into()));
    if ids.is_empty() {
        return Err(Error::invalid("those dead letters", "have gone already"));
    }
    let request =
        StreamServiceDeleteRequest { key: stream.dead_letter_key, ids, ..Default::default() };
    let deleted = form.remote.call(request).await?.deleted();
    Ok(done(form, format!("Discarded {}.", letters(deleted))))
}
