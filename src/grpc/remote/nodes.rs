//! The addresses of one cluster. Calls stay with the node that answered last, until it fails one.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use itertools::Itertools;
use tokio::time::{Instant, sleep, timeout};
use tonic::transport::Channel;
use tonic::{Code, Status};

use super::link::{SILENCE, root_cause, silence, was_not_sent};
use super::repeats::Repeat;
use crate::api::{Error, Reason, Result};
use crate::net::{self, ClientTls};

/// How long a call goes on being tried after its first failure. It outlasts an election.
const FAILOVER_TIME: Duration = Duration::from_secs(10);
/// Between two rounds of all the nodes.
const PAUSE: Duration = Duration::from_millis(200);

pub struct Nodes {
    nodes: Vec<Node>,
    current: AtomicUsize,
}

struct Node {
    address: String,
    channel: Channel,
}

struct Failure {
    kind: Kind,
    error: Error,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Kind {
    /// The call was not sent.
    Unreachable,
    /// The node takes no calls now, and changed nothing.
    Refused,
    /// The call may have run.
    Broken,
    /// Any node would answer so.
    Final,
}

impl Nodes {
    /// Connects to the first that can be reached.
    pub async fn connect(addresses: &str, tls: Option<&ClientTls>) -> anyhow::Result<Self> {
        let addresses = addresses.split(',').map(str::trim).filter(|it| !it.is_empty()).unique();
        let mut nodes = Vec::new();
        let mut endpoints = Vec::new();
        for address in addresses {
            let endpoint =
                net::endpoint(address, tls).map_err(|error| anyhow::anyhow!(root_cause(&*error)));
            let endpoint =
                endpoint.with_context(|| format!("cannot reach Fourfold at {address}"))?;
            nodes.push(Node { address: address.into(), channel: net::connect_lazily(&endpoint) });
            endpoints.push(endpoint);
        }
        ensure!(!nodes.is_empty(), "no address of a server was given");

        let mut failures = Vec::new();
        for (at, endpoint) in endpoints.iter().enumerate() {
            let patience = if at + 1 < endpoints.len() { SILENCE } else { Duration::MAX };
            let cause = match timeout(patience, net::connect(endpoint)).await {
                Ok(Ok(channel)) => {
                    nodes[at].channel = channel;
                    return Ok(Self { nodes, current: at.into() });
                }
                Ok(Err(error)) => root_cause(&error),
                Err(_) => "it does not answer".into(),
            };
            failures.push(format!("{}: {cause}", nodes[at].address));
        }
        bail!("cannot reach Fourfold at {}", failures.join(", nor at "))
    }

    pub fn address(&self) -> &str {
        &self.nodes[self.current.load(Ordering::Relaxed)].address
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Has the next call begin at the next node.
    pub fn move_on(&self) {
        let next = (self.current.load(Ordering::Relaxed) + 1) % self.nodes.len();
        self.current.store(next, Ordering::Relaxed);
    }

    pub fn are_several(&self) -> bool {
        self.nodes.len() > 1
    }

    pub async fn call<T, F: Future<Output = Result<T, Status>>>(
        &self,
        repeat: Repeat,
        call: impl Fn(Channel) -> F,
    ) -> Result<T> {
        if let [node] = &self.nodes[..] {
            return call(node.channel.clone()).await.map_err(|status| node.failure(status).error);
        }
        let first = self.current.load(Ordering::Relaxed);
        let mut deadline = None;
        let mut may_be_made = false;
        let error = 'rounds: loop {
            let mut failures = Vec::new();
            for at in (first..self.nodes.len()).chain(0..first) {
                let node = &self.nodes[at];
                let outcome = tokio::select! {
                    biased;
                    outcome = call(node.channel.clone()) => outcome,
                    status = silence(&node.channel) => Err(status),
                };
                let failure = match outcome {
                    Ok(reply) => {
                        self.current.store(at, Ordering::Relaxed);
                        return Ok(reply);
                    }
                    Err(status) => node.failure(status),
                };
                may_be_made |= failure.kind == Kind::Broken && repeat != Repeat::Read;
                if failure.kind == Kind::Final || may_be_made && repeat == Repeat::Unsafe {
                    self.current.store(at, Ordering::Relaxed);
                    break 'rounds failure.error;
                }
                deadline.get_or_insert_with(|| Instant::now() + FAILOVER_TIME);
                failures.push(failure);
            }
            let are_all_down = failures.iter().all(|it| it.kind == Kind::Unreachable);
            if are_all_down || deadline <= Some(Instant::now()) {
                let refusal = failures.iter().find(|it| it.kind == Kind::Refused);
                let reason = refusal.map_or(Reason::OutcomeUnknown, |it| it.error.reason);
                let causes = failures.iter().map(|it| &it.error).join("; ");
                break reason.error(format!("no node took the call: {causes}"));
            }
            sleep(PAUSE).await;
        };
        // A later try's refusal does not say that an earlier one changed nothing.
        Err(match may_be_made {
            true => Reason::OutcomeUnknown
                .error(format!("the write may or may not have been made: {error}")),
            false => error,
        })
    }
}

impl Node {
    fn failure(&self, status: Status) -> Failure {
        let address = &self.address;
        // Only the transport's errors have a source.
        if let Some(cause) = std::error::Error::source(&status).map(root_cause) {
            let (kind, event) = match was_not_sent(&status) {
                true => (Kind::Unreachable, "cannot reach"),
                false => (Kind::Broken, "lost the connection to"),
            };
            let message = format!("{event} Fourfold at {address}: {cause}");
            return Failure { kind, error: Reason::OutcomeUnknown.error(message) };
        }
        // Another try cannot help with a call that a server lacks, or a message that is too large.
        let is_lasting = matches!(status.code(), Code::Unimplemented | Code::OutOfRange);
        let error = Error::from(status);
        let kind = match error.reason {
            Reason::ShuttingDown | Reason::NoQuorum => Kind::Refused,
            Reason::OutcomeUnknown if !is_lasting => Kind::Broken,
            _ => return Failure { kind: Kind::Final, error },
        };
        Failure { kind, error: error.reason.error(format!("at {address}, {error}")) }
    }
}
