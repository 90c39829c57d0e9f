//! Seeing this node's records into the log, one at a time.
//!
//! A record is sent until this node has seen it committed, to whichever node leads by then. Apply
//! ignores a repeat, so a caller gets a plain answer across a change of leader, with or without a
//! `request_id`. Whatever arrives meanwhile is the next record.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use prost::Message;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::types::Record;
use super::{Cluster, Leader, RETRY_PAUSE};
use crate::api::Result;
use crate::api::internal::{Envelope, SubmitRequest};
use crate::node::{Outgoing, no_quorum, outcome_unknown};

impl Cluster {
    /// It ends once the node's queue is closed and empty.
    pub(super) fn start_proposer(self: &Arc<Self>) -> JoinHandle<()> {
        let (cluster, runtime) = (self.clone(), Handle::current());
        tokio::task::spawn_blocking(move || {
            while let Some(outgoing) = cluster.node.next_outgoing() {
                runtime.block_on(cluster.see_through(outgoing));
            }
        })
    }

    async fn see_through(self: &Arc<Self>, Outgoing { record, settled }: Outgoing) {
        let (replica, record, mut was_sent) = (self.node.replica(), Bytes::from(record), false);
        let send = async {
            loop {
                let next_vote = self.next_vote();
                if let Ok(leader) = self.leader() {
                    was_sent = true;
                    // It is left to finish by itself, since cancelled calls count against a connection.
                    let submitted = tokio::spawn(self.clone().submit(leader, record.clone()));
                    tokio::select! {
                        submitted = submitted => if matches!(submitted, Ok(Ok(()))) { return std::future::pending().await },
                        () = next_vote => continue,
                    }
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        };
        tokio::select! {
            biased;
            _ = settled => return,
            () = replica.contact.lost() => {}
            () = self.node.failed() => {}
            () = send => {}
        }
        replica.give_up(&if was_sent { outcome_unknown() } else { no_quorum() });
    }

    /// Succeeds once the record is committed.
    async fn submit(self: Arc<Self>, leader: Leader, payload: Bytes) -> Result<()> {
        let Leader::There(link) = leader else { return self.submit_here(payload).await };
        let request = SubmitRequest { route: link.route(), payload };
        Ok(link.call(|mut it| async move { it.submit(request).await }).await.map(drop)?)
    }

    /// Only the leader's clock reaches the log.
    pub(super) async fn submit_here(&self, payload: Bytes) -> Result<()> {
        // Two encoded messages, end to end, decode as one.
        let stamp = Envelope { time_ms: self.node.now_ms(), ..Envelope::default() };
        let mut record = BytesMut::with_capacity(payload.len() + stamp.encoded_len());
        record.extend_from_slice(&payload);
        stamp.encode(&mut record).expect("the buffer grows");
        self.raft()?.client_write(Record(record.freeze())).await.map(drop).map_err(|_| no_quorum())
    }
}
