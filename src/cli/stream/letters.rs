//! Listing and redriving dead letters.

use anyhow::{Result, ensure};

use super::common::{GroupName, Limit, Session, counted};
use crate::api::time;
use crate::cli::dead_letters::{Choice, DeadLetter, DeadLetters, Redriven};
use crate::cli::report::{Record, Value};
use crate::cli::times::parse_id;
use crate::structures::stream::EntryId;

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    letters: Letters,

    /// Count them by reason, in place of listing them
    #[arg(long, conflicts_with = "limit")]
    by_reason: bool,

    #[command(flatten)]
    limit: Limit,
}

#[derive(clap::Args)]
pub struct Redrive {
    #[command(flatten)]
    letters: Letters,

    /// Only the oldest so many. They take memory until they are acknowledged
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
}

#[derive(clap::Args)]
struct Letters {
    #[command(flatten)]
    name: GroupName,

    /// Only those with exactly this reason
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,

    /// Only those with this text in their reason
    #[arg(long, value_name = "TEXT")]
    reason_contains: Option<String>,

    /// Only those with these IDs in the dead-letter stream
    #[arg(long, value_name = "ID", value_delimiter = ',', value_parser = parse_id)]
    id: Vec<EntryId>,

    /// Only those that had these IDs in the group's stream
    #[arg(long, value_name = "ID", value_delimiter = ',', value_parser = parse_id)]
    original_id: Vec<EntryId>,

    /// The stream that has them [default: the policy's]
    #[arg(long, value_name = "KEY")]
    from: Option<String>,
}

impl Letters {
    async fn open(self, session: &Session) -> Result<(DeadLetters<'_>, Choice)> {
        let GroupName { key, group } = &self.name;
        let letters = DeadLetters::open(&session.remote, key, group, self.from.as_deref()).await?;
        let choice = Choice {
            reason: self.reason,
            reason_part: self.reason_contains,
            ids: self.id.into_iter().collect(),
            original_ids: self.original_id.into_iter().collect(),
        };
        Ok((letters, choice))
    }

    fn are_all(&self) -> bool {
        self.from.is_none()
            && self.reason.is_none()
            && self.reason_contains.is_none()
            && self.id.is_empty()
            && self.original_id.is_empty()
    }
}

fn record(letter: DeadLetter) -> Record {
    vec![
        ("id", String::from(letter.id).into()),
        ("time", time::timestamp(letter.id.ms).into()),
        ("original-id", String::from(letter.original_id).into()),
        ("deliveries", letter.deliveries.into()),
        ("reason", Value::Text(letter.reason)),
        ("fields", Value::Fields(letter.fields)),
    ]
}

pub async fn list(session: &Session, List { letters, by_reason, limit }: List) -> Result<()> {
    let if_empty = if letters.are_all() { "no dead letters" } else { "no dead letter matches" };
    let (letters, choice) = letters.open(session).await?;
    if by_reason {
        let reasons = letters.reasons(&choice, usize::MAX).await?;
        let records = Vec::from_iter(reasons.counts.into_iter().map(|count| {
            vec![
                ("letters", count.letters.into()),
                ("first", time::timestamp(count.first_id.ms).into()),
                ("last", time::timestamp(count.last_id.ms).into()),
                ("reason", Value::Text(count.reason)),
            ]
        }));
        session.report.list(&records, if_empty)?;
        if reasons.others > 0 {
            eprintln!("note: {} more have other reasons", reasons.others);
        }
        return Ok(());
    }
    let mut start = EntryId::MIN;
    let page = async |wanted: usize| {
        let page = letters.page(&choice, start, wanted).await?;
        start = page.next.unwrap_or(start);
        Ok((page.letters.into_iter().map(record).collect(), page.next.is_some()))
    };
    session.list_pages(limit, if_empty, page).await
}

pub async fn redrive(session: &Session, Redrive { letters, limit }: Redrive) -> Result<()> {
    let are_all = letters.are_all();
    let (letters, choice) = letters.open(session).await?;
    let Redriven { redriven, left } = letters.redrive(&choice, limit.unwrap_or(u64::MAX)).await?;
    let record = vec![("redriven", redriven.into()), ("left", left.into())];
    session.report.outcome(&record, &format!("{redriven} redriven"))?;
    ensure!(
        left == 0,
        "{} left, since the group has the same entries pending or still to read, as after a seek",
        counted(left, "was", "were")
    );
    ensure!(
        are_all || redriven > 0,
        "no dead letter matches. `fourfold stream dead-letters` lists their reasons and both of their IDs"
    );
    let missing = (choice.ids.len().max(choice.original_ids.len()) as u64).saturating_sub(redriven);
    ensure!(missing == 0 || limit == Some(redriven), "{missing} of the IDs matched no dead letter");
    Ok(())
}
