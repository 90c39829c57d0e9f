//! Sending this node's record to the leader.
//!
//! It is sent until this node has seen it committed, to whichever node leads by then. Apply ignores
//! a repeat, so a caller gets a plain answer across a change of leader, with or without a
//! `request_id`.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use prost::Message;

use super::cluster::{Cluster, Leader};
use super::link::{Traffic, check_size};
use super::time;
use super::timing::RETRY_PAUSE;
use super::types::Payload;
use crate::api::{Error, Result};
use crate::format::{Record, RecordKind, SubmitRequest, Version};
use crate::partition::Outgoing;

pub async fn send_until_settled(cluster: &Arc<Cluster>, mut outgoing: Outgoing<'_>) {
    let version = Version::nearest(outgoing.record.version);
    let record = Bytes::from(std::mem::take(&mut outgoing.record).encode_to_vec());
    if let Err(error) = check_size(&record).and_then(|()| version.check_record(&record)) {
        tracing::error!(%error, "refusing the writes of a record");
        return cluster.submitter.give_up(&error);
    }
    let mut was_sent = false;
    tokio::select! {
        biased;
        _ = &mut outgoing.settled => return,
        () = cluster.quorum.lost() => {}
        () = cluster.partition().failed() => {}
        _ = keep_sending(cluster, record, &mut was_sent) => {}
    }
    let error = if was_sent {
        Error::outcome_unknown("this node lost contact")
    } else {
        Error::no_quorum()
    };
    cluster.submitter.give_up(&error);
}

async fn keep_sending(cluster: &Arc<Cluster>, record: Bytes, was_sent: &mut bool) -> Infallible {
    loop {
        let vote_changes = cluster.vote_changes();
        if let Ok(leader) = cluster.leader() {
            *was_sent = true;
            // The call runs to its end in a task, since cancelled calls count against a connection.
            let submitted = tokio::spawn(submit(cluster.clone(), leader, record.clone()));
            let submitted = tokio::select! {
                submitted = submitted => submitted,
                () = vote_changes => continue,
            };
            if let Ok(Ok(())) = submitted {
                // It is committed, and will be settled when this node comes to apply it.
                return std::future::pending().await;
            }
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

/// Succeeds once the record is committed.
async fn submit(cluster: Arc<Cluster>, leader: Leader, payload: Bytes) -> Result<()> {
    let Leader::There(link) = leader else { return submit_as_leader(&cluster, payload).await };
    let request = SubmitRequest { route: link.route(), payload };
    link.call(Traffic::Records, |mut it| async move { it.submit(request).await }).await?;
    Ok(())
}

/// Gives the record its time, so that only the leader's reaches the log.
pub async fn submit_as_leader(cluster: &Cluster, payload: Bytes) -> Result<()> {
    time::set_as_leader(cluster)?;
    // Two encoded messages, end to end, decode as one.
    let kind =
        RecordKind::decode(&payload[..]).map_err(|error| Error::invalid("payload", error))?;
    let mut stamp = Record { version: kind.version, ..Record::default() };
    cluster.partition().stamp(&mut stamp);
    let mut record = BytesMut::with_capacity(payload.len() + stamp.encoded_len());
    record.extend_from_slice(&payload);
    stamp.encode(&mut record).expect("the buffer grows");
    let written = cluster.raft()?.client_write(Payload(record.freeze())).await;
    written.map(drop).map_err(|_| Error::no_quorum())
}
