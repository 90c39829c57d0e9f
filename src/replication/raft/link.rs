//! Calling another node.
//!
//! A node keeps two connections to each member, so that a vote or a heartbeat needs no handshake and
//! waits behind no record.

use std::collections::BTreeMap;
use std::sync::Arc;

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
    tls: Option<ClientTls>,
    timing: Timing,
    peers: Mutex<BTreeMap<u64, Arc<Peer>>>,
    candidacy: Arc<Candidacy>,
    /// Each snapshot that is being sent holds a token.
    transfers: TaskTracker,
}

/// Which of a peer's connections a call takes.
#[derive(Clone, Copy)]
pub enum Traffic {
    Control,
    Records,
}

struct Peer {
    member: Member,
    /// By `Traffic`.
    channels: [Mutex<Option<Channel>>; 2],
}

#[derive(Clone)]
pub struct Link {
    pub dialer: Dialer,
    peer: Arc<Peer>,
}

/// Refuses a record that no other node would take. In the log, it would hold up all after it.
pub fn check_size(record: &[u8]) -> Result<(), Error> {
    if record.len() <= RECORD_BYTES_MAX {
        return Ok(());
    }
    let [found, limit] = [record.len(), RECORD_BYTES_MAX].map(|bytes| ByteSize(bytes as u64));
    Err(Error::too_large("the log record with this write", found, limit))
}

impl Peer {
    fn new(member: Member) -> Arc<Self> {
        Arc::new(Self { member, channels: Default::default() })
    }
}

impl Dialer {
    pub fn new(identity: OwnIdentity, tls: Option<ClientTls>, timing: Timing) -> Self {
        Self(Arc::new(Shared {
            identity,
            tls,
            timing,
            peers: Mutex::default(),
            candidacy: Arc::default(),
            transfers: TaskTracker::new(),
        }))
    }

    /// Over the standing connections to this member.
    pub fn link(&self, id: u64, member: &Member) -> Link {
        let mut peers = self.0.peers.lock();
        let peer = peers.entry(id).or_insert_with(|| Peer::new(member.clone()));
        if peer.member != *member {
            *peer = Peer::new(member.clone());
        }
        Link { dialer: self.clone(), peer: peer.clone() }
    }

    /// Over connections of its own.
    pub fn separate_link(&self, member: Member) -> Link {
        Link { dialer: self.clone(), peer: Peer::new(member) }
    }

    /// Closes the standing connections to all other nodes.
    pub fn keep_links(&self, is_member: impl Fn(u64) -> bool) {
        self.0.peers.lock().retain(|&id, _| is_member(id));
    }

    pub async fn hello(&self, address: &str) -> Result<HelloResponse, Status> {
        self.separate_link(Member { address: address.into(), disk: 0 }).hello().await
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
    pub fn member(&self) -> &Member {
        &self.peer.member
    }

    pub fn route(&self) -> Option<Route> {
        Some(Route { sender: Some(self.dialer.0.identity.get()), disk: self.member().disk })
    }

    pub async fn hello(&self) -> Result<HelloResponse, Status> {
        let hello = |mut client: Client| async move { client.hello(HelloRequest {}).await };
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
        let kept = &self.peer.channels[traffic as usize];
        let client =
            self.client(kept).map_err(|error| Status::unavailable(format!("{error:#}")))?;
        call(client).await.map(Response::into_inner).inspect_err(|status| {
            // Only the transport's errors have a source. A refusal can come from another node that
            // now has the address. The next call looks up the name and reads the certificates again.
            if std::error::Error::source(status).is_some()
                || status.code() == Code::FailedPrecondition
            {
                *kept.lock() = None;
            }
        })
    }

    fn client(&self, kept: &Mutex<Option<Channel>>) -> anyhow::Result<Client> {
        let mut kept = kept.lock();
        let channel =
            kept.take().map_or_else(|| self.dialer.channel(&self.member().address), Ok)?;
        Ok(Client::new(kept.insert(channel).clone()))
    }
}
