//! Moving a group to a time or an ID.

use jiff::Timestamp;
use maud::html;

use super::form::{Form, Outcome};
use crate::api::*;
use crate::cli::console::typed;
use crate::cli::console::view::name;
use crate::cli::console::view::numbers::moment;
use crate::cli::lists;
use crate::cli::times::Position;

pub async fn run(form: &Form<'_>) -> Result<Outcome> {
    let position = form.link.parse_with("time", typed::position)?;
    let position = position.ok_or_else(|| Error::invalid("a time", "is required"))?;
    if !form.is_confirmed() {
        return ask(form, position);
    }
    let before = lists::group(form.remote, &form.key(), &form.group()).await?;
    form.remote.call(position.seek_request(&form.key(), &form.group())).await?;
    let after = lists::group(form.remote, &form.key(), &form.group()).await?;
    Ok(form.done(format!("The group {}.", lists::seek_outcome(&before, &after))))
}

fn ask(form: &Form<'_>, position: Position) -> Result<Outcome> {
    let mut link = form.link.clone();
    let place = match position {
        Position::Start => "the start of the stream".into(),
        Position::End => "the end of the stream".into(),
        Position::After(id) => format!("the entry after {id}"),
        Position::Time(time) => {
            let time = Timestamp::try_from(time).map_err(|it| Error::invalid("the time", it))?;
            // "10m ago" must mean the same however late the answer comes.
            link = link.with("time", time);
            moment(time.as_millisecond())
        }
    };
    let effect = html! {
        b { (name(&form.group())) } " will go on from " b { (place) } ". "
        "It gets every entry from there on, even those that it has acknowledged before. "
        "It skips all earlier ones that it has not been given, with any that are held back."
    };
    Ok(Form { link: &link, ..*form }.ask("Move this group?", effect, "Seek"))
}
