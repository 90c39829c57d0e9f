//! Entries that wait for their time.

use anyhow::{Result, ensure};

use super::common::{Consent, Limit, Session, counted};
use crate::api::*;
use crate::cli::report::{Record, Value};
use crate::cli::table::prose;

#[derive(clap::Args)]
pub struct List {
    /// The stream
    key: String,

    #[command(flatten)]
    limit: Limit,
}

#[derive(clap::Args)]
pub struct Cancel {
    /// The stream
    key: String,

    /// As `delayed` lists them
    #[arg(required = true)]
    handles: Vec<String>,

    #[command(flatten)]
    consent: Consent,
}

fn record(DelayedEntry { handle, due_time, entry }: DelayedEntry) -> Record {
    vec![
        ("handle", handle.into()),
        ("due", due_time.into()),
        ("fields", Value::Fields(entry.unwrap_or_default().fields)),
    ]
}

pub async fn list(session: &Session, List { key, limit }: List) -> Result<()> {
    let mut request = ListDelayedRequest { key, ..Default::default() };
    let page = async |wanted: usize| {
        request.limit = wanted as u64;
        let page = session.remote.call(request.clone()).await?;
        request.start = page.next_handle;
        Ok((page.entries.into_iter().map(record).collect(), !request.start.is_empty()))
    };
    session.list_pages(limit, "no delayed entries", page).await
}

pub async fn cancel(session: &Session, Cancel { key, handles, consent }: Cancel) -> Result<()> {
    consent.ask(&format!(
        "this drops {}",
        counted(handles.len() as u64, "delayed entry", "delayed entries")
    ))?;
    let request = CancelDelayedRequest { key, handles, ..Default::default() };
    let reply = session.remote.call(request).await?;
    let sentence = format!("{} cancelled", reply.cancelled());
    session.report.outcome(&vec![("cancelled", reply.cancelled.into())], &sentence)?;
    let missing = prose(&reply.missing_handles.join(", "));
    ensure!(missing.is_empty(), "these are due already, or were cancelled before: {missing}");
    Ok(())
}
