//! Starting each server, and asking the kernel what it has used.

use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fourfold::api::cluster_service_client::ClusterServiceClient;
use fourfold::api::{GetClusterRequest, NodeRole};
use fourfold_client::Client;
use futures_util::future::try_join_all;
use procfs::process::{Process, Stat};
use tempfile::TempDir;
use tokio::time::timeout;
use tonic::transport::Channel;

use crate::Options;
use crate::calls::Caller;
use crate::commands::{Ports, command};
use crate::grpc::Grpc;
use crate::nats::Nats;
use crate::resp::Resp;
use crate::store::{Queue, STREAM, Store};

#[derive(Clone, Copy, Debug, Eq, PartialEq, clap::ValueEnum)]
pub enum Contender {
    Fourfold,
    /// Fourfold through its RESP listener
    FourfoldResp,
    /// Another build of Fourfold
    Other,
    Redis,
    Valkey,
    /// JetStream, which has only a queue
    Nats,
    /// A tonic server that does nothing
    Idle,
    /// A plain file, written and synced
    Disk,
}

impl Contender {
    /// Whether it is Fourfold over gRPC.
    pub fn is_ours(self) -> bool {
        matches!(self, Self::Fourfold | Self::Other)
    }

    pub fn has_queue(self) -> bool {
        !matches!(self, Self::Idle | Self::Disk)
    }

    /// Whether it is called in Redis's protocol.
    pub fn is_redis(self) -> bool {
        matches!(self, Self::Redis | Self::Valkey | Self::FourfoldResp)
    }
}

pub struct Server {
    pub contender: Contender,
    /// The leader's, if there are several nodes.
    pub address: SocketAddr,
    pub resp_address: SocketAddr,
    /// Those of the node at `address` are last.
    ports: Vec<Ports>,
    children: Vec<Child>,
    directory: TempDir,
}

impl Server {
    pub async fn start(contender: Contender, options: &Options) -> Result<Self> {
        let ports = Ports::free(options.nodes)?;
        let mut server = Self {
            contender,
            address: ports[0].client,
            resp_address: ports[0].resp,
            ports,
            children: Vec::new(),
            directory: TempDir::new()?,
        };
        if contender == Contender::Disk {
            return Ok(server);
        }
        for node in 0..options.nodes {
            let directory = server.directory.path().join(node.to_string());
            std::fs::create_dir(&directory)?;
            let mut command = command(contender, node, &server.ports, options)?;
            let child = command.current_dir(directory).stdout(Stdio::null()).spawn();
            server
                .children
                .push(child.with_context(|| format!("cannot start {:?}", command.get_program()))?);
        }
        let started = Instant::now();
        loop {
            server.turn_to_next_node();
            match server.make_ready().await {
                Ok(()) => break,
                Err(error) => {
                    ensure!(started.elapsed().as_secs() < 60, "{contender:?} is not ready: {error}")
                }
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(server)
    }

    pub fn turn_to_next_node(&mut self) {
        let Ports { client, resp, .. } = self.ports[0];
        let is_peer = matches!(self.contender, Contender::Redis | Contender::Valkey);
        self.address = client;
        self.resp_address = if is_peer { client } else { resp };
        self.ports.rotate_left(1);
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Fails unless the node at `address` leads, and the others follow.
    async fn make_ready(&self) -> Result<()> {
        TcpStream::connect(self.address)?;
        let followers = self.children.len() - 1;
        match self.contender {
            // A request that comes before JetStream has a leader is never answered.
            Contender::Nats => {
                timeout(Duration::from_secs(2), self.nats().await?.create(STREAM)).await??
            }
            Contender::Idle => {}
            _ if followers == 0 => {}
            Contender::Fourfold | Contender::Other => {
                let view = ClusterServiceClient::new(self.channel().await?)
                    .get_cluster(GetClusterRequest {})
                    .await?
                    .into_inner();
                ensure!(
                    view.role() == NodeRole::Leader
                        && view.nodes.iter().all(|it| it.lag == Some(0)),
                    "it does not lead"
                );
            }
            _ => {
                let info: String =
                    self.resp().await?.ask(redis::cmd("INFO").arg("replication")).await?;
                ensure!(info.matches("state=online").count() == followers, "it does not lead");
            }
        }
        Ok(())
    }

    pub async fn store(&self) -> Result<Box<dyn Store>> {
        Ok(self.stores(1).await?.remove(0))
    }

    pub async fn queue(&self) -> Result<Box<dyn Queue>> {
        Ok(self.queues(1).await?.remove(0))
    }

    /// Callers that share one connection, which each protocol serves best.
    pub async fn stores(&self, callers: usize) -> Result<Vec<Box<dyn Store>>> {
        if !self.contender.is_redis() {
            let channel = self.channel().await?;
            let client = self.client()?;
            let store = |_| Box::new(Grpc(channel.clone(), client.clone())) as _;
            return Ok((0..callers).map(store).collect());
        }
        Ok(self.resps(callers).await?.into_iter().map(|it| Box::new(it) as _).collect())
    }

    /// As `stores`, through each server's own client.
    pub async fn callers(&self, callers: usize) -> Result<Vec<Caller>> {
        Ok(match self.contender {
            Contender::Nats => vec![Caller::Nats(self.nats().await?); callers],
            it if it.is_ours() => vec![Caller::Client(self.client()?); callers],
            _ => self.resps(callers).await?.into_iter().map(Caller::Resp).collect(),
        })
    }

    pub fn client(&self) -> Result<Client> {
        Ok(Client::builder([self.address.to_string()]).pipelining(true).build()?)
    }

    async fn resps(&self, callers: usize) -> Result<Vec<Resp>> {
        // WAIT holds up its connection.
        let connections = if self.children.len() > 1 { callers.min(64) } else { 1 };
        let connections = try_join_all((0..connections).map(|_| self.resp())).await?;
        Ok(connections.iter().cycle().take(callers).cloned().collect())
    }

    pub async fn resp(&self) -> Result<Resp> {
        let patient = redis::AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_connection_timeout(None);
        let client = redis::Client::open(format!("redis://{}", self.resp_address))?;
        let connection = client.get_multiplexed_async_connection_with_config(&patient).await?;
        Ok(Resp {
            address: self.resp_address,
            connection,
            replicas_awaited: self.children.len() / 2,
        })
    }

    pub async fn queues(&self, callers: usize) -> Result<Vec<Box<dyn Queue>>> {
        if self.contender == Contender::Nats {
            let nats = self.nats().await?;
            return Ok((0..callers).map(|_| Box::new(nats.clone()) as _).collect());
        }
        Ok(self.stores(callers).await?.into_iter().map(|store| store as _).collect())
    }

    pub async fn channel(&self) -> Result<Channel> {
        Ok(Channel::from_shared(format!("http://{}", self.address))?.connect().await?)
    }

    pub async fn settle(&self) -> Result<()> {
        match self.contender {
            // What it has left unsynced would slow the next server's syncs.
            Contender::Nats => Ok(rustix::fs::syncfs(std::fs::File::open(&self.directory)?)?),
            Contender::Idle | Contender::Disk => Ok(()),
            _ => self.store().await?.settle().await,
        }
    }

    async fn nats(&self) -> Result<Nats> {
        let mut context =
            async_nats::jetstream::new(async_nats::connect(self.address.to_string()).await?);
        context.set_timeout(Duration::from_secs(60));
        Ok(Nats { context, replicas: self.children.len() })
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        self.stats().map(|stat| Ok(cpu_time(&stat?))).sum()
    }

    pub fn resident_bytes(&self) -> Result<u64> {
        self.stats().map(|stat| Ok(stat?.rss * procfs::page_size())).sum()
    }

    pub fn disk_bytes(&self) -> u64 {
        let files = walkdir::WalkDir::new(&self.directory).into_iter().flatten();
        files
            .flat_map(|file| file.path().metadata())
            .map(|it| 512 * std::os::unix::fs::MetadataExt::blocks(&it))
            .sum()
    }

    fn stats(&self) -> impl Iterator<Item = Result<Stat>> {
        self.children.iter().map(|child| Ok(Process::new(child.id() as i32)?.stat()?))
    }
}

/// It includes children that have ended, such as those that Redis forks to rewrite its log.
pub fn cpu_time(stat: &Stat) -> Duration {
    let ticks = stat.utime + stat.stime + (stat.cutime + stat.cstime) as u64;
    Duration::from_secs_f64(ticks as f64 / procfs::ticks_per_second() as f64)
}

impl Drop for Server {
    fn drop(&mut self) {
        for child in &mut self.children {
            _ = child.kill();
            _ = child.wait();
        }
    }
}
