//! `--follow`: XREAD and XREADGROUP as subscriptions, with each frame shown as a reply.

use std::io;

use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use prost_types::Duration;

use super::Shell;
use crate::api::command::Request;
use crate::api::reply::Response;
use crate::api::*;
use crate::grpc::Remote;
use crate::redis::{Plan, Value, translate};

type Frames = BoxStream<'static, Result<Response>>;

/// BLOCK 0 has no end.
fn idle_timeout(block: Option<Duration>) -> Option<Duration> {
    block.filter(|&it| it != Duration::default())
}

fn refuse_totals(total_limit: u64, total_bytes: u64) -> Result<()> {
    match (total_limit, total_bytes) {
        (0, 0) => Ok(()),
        _ => Err(Error::invalid("--follow", "takes no MAXCOUNT or MAXSIZE; COUNT bounds a frame")),
    }
}

async fn read(remote: &Remote, fetch: FetchRequest) -> Result<Frames> {
    refuse_totals(fetch.total_limit, fetch.total_bytes)?;
    let streams = fetch.streams;
    let idle_timeout = idle_timeout(fetch.block);
    let request = ReadRequest {
        streams,
        idle_timeout,
        batch_size: fetch.limit,
        limit: 0,
        only_moved_cursors: true,
    };
    let as_fetched = |ReadResponse { batches, .. }| {
        for batch in batches.iter().filter(|batch| !batch.trimmed_through.is_empty()) {
            let key = Quoted(&batch.key);
            let through = &batch.trimmed_through;
            eprintln!(
                "note: entries of {key} through {through} were trimmed before they were read"
            );
        }
        Response::StreamFetch(FetchResponse { batches, ..Default::default() })
    };
    Ok(remote.open("StreamService/Read", request).await?.err_into().map_ok(as_fetched).boxed())
}

async fn read_group(remote: &Remote, fetch: FetchGroupRequest) -> Result<Frames> {
    refuse_totals(fetch.total_limit, fetch.total_bytes)?;
    if fetch.streams.iter().any(|cursor| cursor.after != ">") {
        return Err(Error::invalid("--follow", "takes only \">\" as XREADGROUP's ID"));
    }
    let request = ReadGroupRequest {
        keys: fetch.streams.into_iter().map(|cursor| cursor.key).collect(),
        group: fetch.group,
        consumer: fetch.consumer,
        // Nothing here acknowledges, so a limit would end in silence.
        max_in_flight: u64::MAX,
        max_in_flight_bytes: u64::MAX,
        batch_size: fetch.limit,
        only_moved_cursors: true,
        idle_timeout: idle_timeout(fetch.block),
        no_ack: fetch.no_ack,
        claim_idle: fetch.claim_idle,
        limit: 0,
        min_in_flight: 0,
        resumes: false,
    };
    let as_fetched = |ReadGroupResponse { batches, .. }| {
        Response::StreamFetchGroup(FetchGroupResponse { batches, ..Default::default() })
    };
    Ok(remote.open("StreamService/ReadGroup", request).await?.err_into().map_ok(as_fetched).boxed())
}

impl Shell {
    /// Returns false, having done nothing, unless the words are a sound read of streams.
    pub(super) async fn follow(&mut self, words: &[&[u8]]) -> io::Result<bool> {
        let Ok(Plan { command, render }) = translate(words) else { return Ok(false) };
        let frames = match command.request {
            Some(Request::StreamFetch(fetch)) => read(&self.remote, fetch).await,
            Some(Request::StreamFetchGroup(fetch)) => read_group(&self.remote, fetch).await,
            _ => return Ok(false),
        };
        let mut frames = futures_util::stream::iter([frames]).try_flatten();
        while let Some(frame) = frames.next().await {
            match render.value(frame) {
                Value::NilArray => {}
                error @ Value::Error(_) => return self.show(error).map(|()| true),
                entries => self.show(entries)?,
            }
        }
        Ok(true)
    }
}
