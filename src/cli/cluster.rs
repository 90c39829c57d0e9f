//! `fourfold cluster`, and the flags of `fourfold serve` that make a node part of one.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};

use super::partitions::{Rebalance, list_partitions, partitions_table};
use super::table::{name, table};
use super::target::Target;
use crate::api::*;
use crate::grpc::Remote;
use crate::net::ClientTls;
use crate::replication::{ClusterOptions, DEFAULT_ELECTION_TIMEOUT};
use crate::server::{PeerListen, ServerTls};

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct NodeFlags {
    /// This node's number in a cluster, from 1
    #[arg(long, env = "FOURFOLD_NODE_ID", value_name = "ID", requires = "peer_listen")]
    node_id: Option<NonZeroU64>,

    /// The address for the other nodes
    #[arg(long, env = "FOURFOLD_PEER_LISTEN", value_name = "ADDR", requires = "node_id")]
    peer_listen: Option<String>,

    /// The first nodes, as 1=ADDR,2=ADDR,3=ADDR. A new node that is not among them waits to be added
    #[arg(long, env = "FOURFOLD_INITIAL_CLUSTER", value_name = "NODES", requires = "node_id", value_parser = nodes)]
    initial_cluster: Option<BTreeMap<u64, String>>,

    /// What fails together, such as a rack. No partition gets two replicas in one while another is free
    #[arg(long, env = "FOURFOLD_ZONE", value_name = "NAME", requires = "node_id")]
    pub zone: Option<String>,

    /// Where clients reach this node, so that they can call a partition's leader [default: --listen, or its port at the peer address's host]
    #[arg(long, env = "FOURFOLD_ADVERTISE", value_name = "ADDR", requires = "node_id", value_parser = host_and_port)]
    pub advertise: Option<String>,

    /// A silent leader is replaced after 1.5 to 2 times this. The default suits round trips up to 300ms, and syncs up to 500ms [default: 750ms]
    #[arg(long, env = "FOURFOLD_ELECTION_TIMEOUT", value_name = "TIME", requires = "node_id", value_parser = election_timeout)]
    election_timeout: Option<Duration>,

    /// The certificate chain that this node shows to the others, as server and as client
    #[arg(long, env = "FOURFOLD_PEER_TLS_CERT", value_name = "FILE", requires_all = ["peer_tls_key", "peer_tls_ca", "node_id"])]
    peer_tls_cert: Option<PathBuf>,

    /// That certificate's private key
    #[arg(long, env = "FOURFOLD_PEER_TLS_KEY", value_name = "FILE", requires = "peer_tls_cert")]
    peer_tls_key: Option<PathBuf>,

    /// The CA that signs the nodes' certificates, and nobody else's
    #[arg(long, env = "FOURFOLD_PEER_TLS_CA", value_name = "FILE", requires = "peer_tls_cert")]
    peer_tls_ca: Option<PathBuf>,
}

fn node(text: &str) -> anyhow::Result<(u64, String)> {
    let (id, address) = text.split_once('=').context("a node is ID=HOST:PORT")?;
    let id = id.trim().parse::<NonZeroU64>().context("a node's ID is a number from 1")?;
    let address = host_and_port(address)
        .ok()
        .with_context(|| format!("the address of node {id} is not HOST:PORT"))?;
    Ok((id.get(), address))
}

fn host_and_port(text: &str) -> anyhow::Result<String> {
    let authority = text.trim().parse::<http::uri::Authority>();
    ensure!(authority.is_ok_and(|it| it.port().is_some()), "it is not HOST:PORT");
    Ok(text.trim().into())
}

fn nodes(text: &str) -> anyhow::Result<BTreeMap<u64, String>> {
    let mut nodes = BTreeMap::new();
    for part in text.split(',').filter(|part| !part.trim().is_empty()) {
        let (id, address) = node(part)?;
        ensure!(nodes.insert(id, address).is_none(), "node {id} is there twice");
    }
    Ok(nodes)
}

fn election_timeout(text: &str) -> anyhow::Result<Duration> {
    let timeout = humantime::parse_duration(text)?;
    ensure!((100..=60_000).contains(&timeout.as_millis()), "it must be from 100ms to 60s");
    Ok(timeout)
}

impl NodeFlags {
    /// `None` for a single node.
    pub fn options(&self) -> anyhow::Result<Option<ClusterOptions>> {
        let Some(node_id) = self.node_id.map(NonZeroU64::get) else { return Ok(None) };
        let tls = |files| ClientTls { ca: self.peer_tls_ca.clone(), cert_and_key: Some(files) };
        Ok(Some(ClusterOptions {
            node_id,
            initial: self.initial_cluster.clone().unwrap_or_default(),
            tls: self.cert_and_key().map(tls),
            election_timeout: self.election_timeout.unwrap_or(DEFAULT_ELECTION_TIMEOUT),
        }))
    }

    pub fn listen(&self) -> anyhow::Result<Option<PeerListen>> {
        let Some(address) = self.peer_listen.clone() else { return Ok(None) };
        let tls = |(cert, key)| ServerTls::watch(cert, key, self.peer_tls_ca.clone());
        Ok(Some(PeerListen { address, tls: self.cert_and_key().map(tls).transpose()? }))
    }

    fn cert_and_key(&self) -> Option<(PathBuf, PathBuf)> {
        self.peer_tls_cert.clone().zip(self.peer_tls_key.clone())
    }
}

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    target: Target,

    /// Defaults to status
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the nodes, their roles and versions, how far behind each is, and any partitions
    Status,
    /// Add a running, empty node as a learner, and give it a vote once it has caught up. For a member, set its address
    Add {
        /// Its --node-id, and where the other nodes reach its --peer-listen
        #[arg(value_name = "ID=ADDR", value_parser = node)]
        node: (u64, String),
        /// Give it no vote
        #[arg(long)]
        learner: bool,
    },
    /// Remove a node, whether it runs or not. Its partitions are moved to the others first
    Remove { id: NonZeroU64 },
    /// Hand leadership to this node, or to the one that is furthest along
    Transfer { id: Option<NonZeroU64> },
    /// Split the data into partitions, and spread those over the nodes
    Rebalance(Rebalance),
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(Flags { target, action }: Flags) -> anyhow::Result<ExitCode> {
    let remote = target.connect().await?;
    let said = match action.unwrap_or(Action::Status) {
        Action::Status => return status(&remote).await,
        Action::Rebalance(rebalance) => return rebalance.run(&remote).await,
        Action::Add { node: (node_id, address), learner } => {
            let _: AddNodeResponse = remote
                .unary("ClusterService/AddNode", AddNodeRequest { node_id, address, learner })
                .await?;
            format!("node {node_id} is a {}", if learner { "learner" } else { "voter" })
        }
        Action::Remove { id } => {
            let reply: RemoveNodeResponse = remote
                .unary("ClusterService/RemoveNode", RemoveNodeRequest { node_id: id.get() })
                .await?;
            format!("node {id} {}", if reply.removed() { "is removed" } else { "was not a member" })
        }
        Action::Transfer { id } => {
            let request = TransferLeadershipRequest { node_id: id.map_or(0, NonZeroU64::get) };
            let reply: TransferLeadershipResponse =
                remote.unary("ClusterService/TransferLeadership", request).await?;
            format!("node {} leads", reply.node_id)
        }
    };
    writeln!(io::stdout(), "{said}")?;
    Ok(ExitCode::SUCCESS)
}

fn version(release: &str) -> String {
    if release.is_empty() { "?".into() } else { release.escape_debug().to_string() }
}

/// Fails if the node or any partition has no majority, so that a script can wait for one.
async fn status(remote: &Remote) -> anyhow::Result<ExitCode> {
    let view: GetClusterResponse =
        remote.unary("ClusterService/GetCluster", GetClusterRequest {}).await?;
    let list = list_partitions(remote).await?;
    let partitions = partitions_table(&list);
    if view.role() == NodeRole::Single {
        write!(io::stdout(), "a single node, at version {}\n{partitions}", version(&view.version))?;
        return Ok(ExitCode::SUCCESS);
    }
    let zoned = list.nodes.iter().filter(|it| !it.zone.is_empty());
    let zones = BTreeMap::from_iter(zoned.map(|it| (it.node_id, name(&it.zone))));
    let rows = view.nodes.iter().map(|node| {
        let answers = node.is_responsive.map_or("?", |it| if it { "yes" } else { "no" });
        let lag = node.lag.map_or("?".into(), |it| it.to_string());
        [
            node.node_id.to_string(),
            node.address.escape_debug().to_string(),
            node.role().word(),
            answers.into(),
            lag,
            version(&node.version),
        ]
        .into_iter()
        .chain(zones.get(&node.node_id).cloned())
    });
    let quorum = if view.has_quorum() { "with" } else { "WITHOUT" };
    let mut header = vec!["NODE", "ADDRESS", "ROLE", "ANSWERS", "LAG", "VERSION"];
    header.extend((!zones.is_empty()).then_some("ZONE"));
    let nodes = table(&header, |at| at == 4, rows);
    write!(
        io::stdout(),
        "node {}: {}, in term {}, {quorum} a majority\nthe cluster is at version {}\n\n{nodes}\n{partitions}",
        view.node_id,
        view.role().word(),
        view.term(),
        version(&view.version)
    )?;
    Ok(if view.has_quorum() && list.partitions.iter().all(Partition::has_quorum) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
