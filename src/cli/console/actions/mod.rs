//! What a form changes. Whatever destroys data, or gives consumers much work, asks first.

mod dead_letters;
mod form;
mod removals;
mod seek;

use self::form::Form;
pub use self::form::Outcome;
use super::link::Link;
use super::pages::policy_change;
use crate::api::{Error, GroupPolicy, Quoted, Result};
use crate::grpc::Remote;

pub async fn run(remote: &Remote, link: &Link) -> Result<Outcome> {
    let form = &Form { remote, link };
    match link.text("action") {
        "set-policy" => set_policy(form).await,
        "seek" => seek::run(form).await,
        "redrive" => dead_letters::redrive(form).await,
        "redrive-all" => dead_letters::redrive_all(form).await,
        "discard" => dead_letters::discard(form).await,
        "delete-key" => removals::key(form).await,
        "delete-group" => removals::group(form).await,
        "delete-consumer" => removals::consumer(form).await,
        "cancel-delayed" => removals::delayed_entry(form).await,
        other => Err(Error::invalid("action", format!("{} is not known", Quoted(other)))),
    }
}

async fn set_policy(form: &Form<'_>) -> Result<Outcome> {
    let change = policy_change(form.link)?;
    if change.clear.is_empty() && change.policy == Some(GroupPolicy::default()) {
        return Ok(form.done("Nothing was changed."));
    }
    form.remote.call(change).await?;
    Ok(form.done("Saved the policy."))
}
