//! Calling another node.
//!
//! A node keeps two connections to each member, so that a vote or a heartbeat needs no handshake and
//! waits behind no record, and in a split cluster a third for calls. All its replicas share them, and go
//! by the root's addresses. So a node that moves has its address changed once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytesize::ByteSize;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;
use tonic::transport::Channel;
use tonic::{Code, Response, Status};

use super::candidacy::Candidacy;
use super::identity::OwnIdentity;
use super::timing::Timing;
use crate::api::Error;
use crate::format::peer_service_client::PeerServiceClient;
use crate::format::{HelloRequest, HelloResponse, Member, Route};
use crate::net::{self, ClientTls};

/// What the nodes of every release take.
pub const MESSAGE_BYTES_MAX: usize = 64 << 20;

/// A batch for a follower or for apply ends with the record that crosses this.
pub const BATCH_BYTES: usize = 1 << 20;

/// The largest record that fits a message, at the end of a batch of smaller ones.
const RECORD_BYTES_MAX: usize = MESSAGE_BYTES_MAX - 2 * BATCH_BYTES;

type Client = PeerServiceClient<Channel>;

#[derive(Clone)]
pub struct Dialer(Arc<Shared>);

struct Shared {
    identity: OwnIdentity,
    /// Its first slot. `None` for the root.
    partition: Option<u32>,
    tls: Option<ClientTls>,
    timing: Timing,
    nodes: Arc<Mutex<BTreeMap<u64, Arc<Connections>>>>,
    candidacy: Arc<Candidacy>,
    /// Each snapshot that is being sent holds a token.
    transfers: TaskTracker,
    snapshot_bytes_per_second: AtomicU64,
}

/// Which of a node's connections a call takes.
#[derive(Clone, Copy)]
pub enum Traffic {
    Control,
    Records,
    Calls,
}

#[derive(Default)]
struct Connections {
    address: Mutex<String>,
    /// By `Traffic`.
    channels: [Mutex<Option<Channel>>; 3],
}

#[derive(Clone)]
pub struct Link {
    pub dialer: Dialer,
    disk: u64,
    connections: Arc<Connections>,
}

/// Refuses a record that no other node would take. In the log, it would hold up all after it.
pub fn check_size(record: &[u8]) -> Result<(), Error> {
    if record.len() <= RECORD_BYTES_MAX {
        return Ok(());
    }
    let [found, limit] = [record.len(), RECORD_BYTES_MAX].map(|bytes| ByteSize(bytes as u64));
    Err(Error::too_large("the log record with this write", found, limit))
}

impl Shared {
    fn new(identity: OwnIdentity, tls: Option<ClientTls>, timing: Timing) -> Self {
        Self {
            identity,
            partition: None,
            tls,
            timing,
            nodes: Arc::default(),
            candidacy: Arc::default(),
            transfers: TaskTracker::new(),
            snapshot_bytes_per_second: AtomicU64::new(0),
        }
    }
}

impl Connections {
    fn to(address: String) -> Arc<Self> {
        Arc::new(Self { address: address.into(), ..Self::default() })
    }

    fn set_address(&self, address: &str) {
        let has_moved = *self.address.lock() != address;
        if has_moved {
            *self.address.lock() = address.into();
            self.channels.iter().for_each(|channel| *channel.lock() = None);
        }
    }
}

impl Dialer {
    /// For the root.
    pub fn new(identity: OwnIdentity, tls: Option<ClientTls>, timing: Timing) -> Self {
        Self(Arc::new(Shared::new(identity, tls, timing)))
    }

    pub fn for_partition(&self, first_slot: u32, identity: OwnIdentity) -> Self {
        let own = Shared::new(identity, self.0.tls.clone(), self.0.timing);
        Self(Arc::new(Shared { partition: Some(first_slot), nodes: self.0.nodes.clone(), ..own }))
    }

    pub fn partition(&self) -> Option<u32> {
        self.0.partition
    }

    /// Over the standing connections to this member.
    pub fn link(&self, id: u64, member: &Member) -> Link {
        let new = || Connections::to(member.address.clone());
        let connections = self.0.nodes.lock().entry(id).or_insert_with(new).clone();
        if self.partition().is_none() {
            connections.set_address(&member.address);
        }
        Link { dialer: self.clone(), disk: member.disk, connections }
    }

    /// Over connections of its own.
    pub fn separate_link(&self, id: u64, member: &Member) -> Link {
        let standing = self.link(id, member);
        let address = standing.connections.address.lock().clone();
        Link { connections: Connections::to(address), ..standing }
    }

    /// Closes the standing connections to all other nodes, if this is the root's.
    pub fn keep_links(&self, is_member: impl Fn(u64) -> bool) {
        if self.partition().is_none() {
            self.0.nodes.lock().retain(|&id, _| is_member(id));
        }
    }

    pub async fn hello(&self, address: &str) -> Result<HelloResponse, Status> {
        Link { dialer: self.clone(), disk: 0, connections: Connections::to(address.into()) }
            .hello()
            .await
    }

    pub fn limit_snapshots(&self, bytes_per_second: u64) {
        self.0.snapshot_bytes_per_second.store(bytes_per_second, Ordering::Relaxed);
    }

    /// The least time that so much of a snapshot may take.
    pub fn time_to_send(&self, bytes: usize) -> Duration {
        match self.0.snapshot_bytes_per_second.load(Ordering::Relaxed) {
            0 => Duration::ZERO,
            rate => Duration::from_secs_f64(bytes as f64 / rate as f64),
        }
    }

    pub fn transfers(&self) -> &TaskTracker {
        &self.0.transfers
    }

    pub fn candidacy(&self) -> &Arc<Candidacy> {
        &self.0.candidacy
    }

    fn channel(&self, address: &str) -> anyhow::Result<Channel> {
        let Shared { tls, timing, .. } = &*self.0;
        let endpoint = net::endpoint(address, tls.as_ref())?
            .connect_timeout(timing.connect())
            .http2_keep_alive_interval(timing.keepalive())
            .keep_alive_timeout(2 * timing.keepalive());
        Ok(net::connect_lazily(&endpoint))
    }
}

impl Link {
    pub fn disk(&self) -> u64 {
        self.disk
    }

    pub fn route(&self) -> Option<Route> {
        let sender = Some(self.dialer.0.identity.get());
        Some(Route { sender, disk: self.disk, partition: self.dialer.partition() })
    }

    pub async fn hello(&self) -> Result<HelloResponse, Status> {
        let request = HelloRequest { partition: self.dialer.partition() };
        let hello = |mut client: Client| async move { client.hello(request).await };
        self.call(Traffic::Control, hello).await.map(HelloResponse::completed)
    }

    pub async fn call<T, F>(
        &self,
        traffic: Traffic,
        call: impl FnOnce(Client) -> F,
    ) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let answered = self.call_without_deadline(traffic, call);
        let answered = tokio::time::timeout(self.dialer.0.timing.call(), answered).await;
        answered.unwrap_or_else(|_| Err(Status::deadline_exceeded("the node did not answer")))
    }

    pub async fn call_without_deadline<T, F>(
        &self,
        traffic: Traffic,
        call: impl FnOnce(Client) -> F,
    ) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.over_channel(traffic, |channel| call(Client::new(channel))).await
    }

    pub async fn over_channel<T, F>(
        &self,
        traffic: Traffic,
        call: impl FnOnce(Channel) -> F,
    ) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let kept = &self.connections.channels[traffic as usize];
        let channel =
            self.channel(kept).map_err(|error| Status::unavailable(format!("{error:#}")))?;
        call(channel).await.map(Response::into_inner).inspect_err(|status| {
            // Only the transport's errors have a source. A refusal can come from another node that
            // now has the address. The next call looks up the name and reads the certificates again.
            if std::error::Error::source(status).is_some()
                || status.code() == Code::FailedPrecondition
            {
                *kept.lock() = None;
            }
        })
    }

    fn channel(&self, kept: &Mutex<Option<Channel>>) -> anyhow::Result<Channel> {
        let mut kept = kept.lock();
        let dial = || self.dialer.channel(&self.connections.address.lock());
        let channel = kept.take().map_or_else(dial, Ok)?;
        Ok(kept.insert(channel).clone())
    }
}
