//! Streams as wholes.

use anyhow::Result;

use super::common::Session;
use super::retention;
use crate::api::*;
use crate::cli::report::Value;

const STREAMS: u32 = 1000;

pub async fn list(session: &Session) -> Result<()> {
    let request = OverviewRequest { streams: STREAMS, ..Default::default() };
    let overview = session.overview(request).await?;
    let records = Vec::from_iter(overview.streams.iter().map(|stream| {
        vec![
            ("key", stream.key.clone().into()),
            ("length", stream.length.into()),
            ("bytes", Value::Bytes(stream.bytes())),
            ("delayed", stream.delayed.into()),
        ]
    }));
    session.report.list(&records, "no streams, or none on which the token has monitor")?;
    if overview.keys_sampled || records.len() == STREAMS as usize {
        eprintln!("note: there may be more. `fourfold cli SCAN 0 TYPE stream` pages through all");
    }
    Ok(())
}

pub async fn show(session: &Session, key: String) -> Result<()> {
    let info = session.remote.call(InfoRequest { key, ..Default::default() }).await?;
    let id = |entry: &Option<Entry>| entry.as_ref().map(|it| it.id.to_string()).into();
    let mut record = vec![
        ("length", info.length.into()),
        ("bytes", Value::Bytes(info.bytes())),
        ("first-entry", id(&info.first_entry)),
        ("last-entry", id(&info.last_entry)),
        ("entries-added", info.entries_added.into()),
        ("groups", info.groups.into()),
        ("delayed", info.delayed.into()),
        ("next-due", info.next_due_time.into()),
    ];
    record.extend(retention::record(info.retention));
    Ok(session.report.one(&record, "")?)
}
