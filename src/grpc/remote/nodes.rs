//! The addresses of one cluster. Calls stay with the node that answered last, until it fails one.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use itertools::Itertools;
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;
use tonic::transport::Channel;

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

    pub fn are_several(&self) -> bool {
        self.nodes.len() > 1
    }

    pub async fn call<T, F: Future<Output = Result<T, Status>>>(
        &self,
        repeat: Repeat,
        call: impl Fn(Channel) -> F,
    ) -> Result<T> {
        if !self.are_several() {
            return call(self.nodes[0].channel.clone()).await.map_err(|it| self.nodes[0].error(it));
        }
        let mut at = self.current.load(Ordering::Relaxed);
        let mut tries = 0;
        let mut deadline = None;
        let mut may_be_made = false;
        // What a node said is worth more than that another cannot be reached.
        let mut last_answer = None;
        loop {
            let node = &self.nodes[at];
            let outcome = tokio::select! {
                biased;
                outcome = call(node.channel.clone()) => outcome,
                status = silence(&node.channel) => Err(status),
            };
            let status = match outcome {
                Ok(reply) => {
                    self.current.store(at, Ordering::Relaxed);
                    return Ok(reply);
                }
                Err(status) => status,
            };
            let was_sent = !was_not_sent(&status);
            let error = node.error(status);
            let is_unknown = was_sent && error.reason == Reason::OutcomeUnknown;
            may_be_made |= is_unknown && repeat != Repeat::Read;
            let can_go_on = match error.reason {
                Reason::OutcomeUnknown => !is_unknown || repeat != Repeat::Unsafe,
                reason => [Reason::ShuttingDown, Reason::NoQuorum].contains(&reason),
            };
            let error = if was_sent {
                last_answer.insert(error).clone()
            } else {
                last_answer.clone().unwrap_or(error)
            };

            tries += 1;
            let has_tried_all = tries % self.nodes.len() == 0;
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + FAILOVER_TIME);
            if !can_go_on || has_tried_all && Instant::now() >= deadline {
                self.current.store(at, Ordering::Relaxed);
                return Err(if may_be_made { in_doubt(error) } else { error });
            }
            if has_tried_all {
                sleep(PAUSE).await;
            }
            at = (at + 1) % self.nodes.len();
        }
    }
}

impl Node {
    fn error(&self, status: Status) -> Error {
        // Only the transport's errors have a source.
        let Some(source) = std::error::Error::source(&status) else { return status.into() };
        let event = if was_not_sent(&status) { "cannot reach" } else { "lost the connection to" };
        Reason::OutcomeUnknown.error(format!(
            "{event} Fourfold at {}: {}",
            self.address,
            root_cause(source)
        ))
    }
}

/// A later try's refusal does not say that an earlier one changed nothing.
fn in_doubt(error: Error) -> Error {
    Reason::OutcomeUnknown.error(format!("the write may or may not have been made: {error}"))
}
