//! Starting each server, and asking the kernel what it has used.

use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fourfold::api::cluster_service_client::ClusterServiceClient;
use fourfold::api::{GetClusterRequest, NodeRole};
use futures_util::future::try_join_all;
use procfs::process::{Process, Stat};
use tempfile::TempDir;
use tokio::time::timeout;
use tonic::transport::Channel;

use crate::Options;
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
    Redis,
    Valkey,
    /// JetStream, which has only a queue
    Nats,
    /// A tonic server that does nothing
    Idle,
}

pub struct Server {
    pub contender: Contender,
    /// The leader's, if there are several nodes.
    pub address: SocketAddr,
    children: Vec<Child>,
    directory: TempDir,
}

impl Server {
    pub async fn start(contender: Contender, options: &Options) -> Result<Self> {
        let ports = Ports::free(options.nodes)?;
        let mut server = Self {
            contender,
            address: ports[0].client,
            children: Vec::new(),
            directory: TempDir::new()?,
        };
        for node in 0..options.nodes {
            let directory = server.directory.path().join(node.to_string());
            std::fs::create_dir(&directory)?;
            let mut command = command(contender, node, &ports, options)?;
            let child = command.current_dir(directory).stdout(Stdio::null()).spawn();
            server
                .children
                .push(child.with_context(|| format!("cannot start {:?}", command.get_program()))?);
        }
        let started = Instant::now();
        for ports in ports.iter().cycle() {
            server.address = ports.client;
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
            Contender::Fourfold => {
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
        if matches!(self.contender, Contender::Fourfold | Contender::Idle) {
            let channel = self.channel().await?;
            return Ok((0..callers).map(|_| Box::new(Grpc(channel.clone())) as _).collect());
        }
        // WAIT holds up its connection.
        let connections = if self.children.len() > 1 { callers.min(64) } else { 1 };
        let connections = try_join_all((0..connections).map(|_| self.resp())).await?;
        Ok(connections.iter().cycle().take(callers).map(|it| Box::new(it.clone()) as _).collect())
    }

    async fn resp(&self) -> Result<Resp> {
        let patient = redis::AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_connection_timeout(None);
        let client = redis::Client::open(format!("redis://{}", self.address))?;
        let connection = client.get_multiplexed_async_connection_with_config(&patient).await?;
        Ok(Resp { connection, replicas_awaited: self.children.len() / 2 })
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
            Contender::Idle => Ok(()),
            _ => self.store().await?.settle().await,
        }
    }

    async fn nats(&self) -> Result<Nats> {
        let mut context =
            async_nats::jetstream::new(async_nats::connect(self.address.to_string()).await?);
        context.set_timeout(Duration::from_secs(60));
        Ok(Nats { context, replicas: self.children.len() })
    }

    /// Includes the children that Redis forks to rewrite its log.
    pub fn cpu_time(&self) -> Result<Duration> {
        let ticks = self.sum(|it| it.utime + it.stime + (it.cutime + it.cstime) as u64)?;
        Ok(Duration::from_secs_f64(ticks as f64 / procfs::ticks_per_second() as f64))
    }

    pub fn resident_bytes(&self) -> Result<u64> {
        Ok(self.sum(|it| it.rss)? * procfs::page_size())
    }

    pub fn disk_bytes(&self) -> u64 {
        let files = walkdir::WalkDir::new(&self.directory).into_iter().flatten();
        files
            .flat_map(|file| file.path().metadata())
            .map(|it| 512 * std::os::unix::fs::MetadataExt::blocks(&it))
            .sum()
    }

    fn sum(&self, part: fn(Stat) -> u64) -> Result<u64> {
        self.children.iter().map(|child| Ok(part(Process::new(child.id() as i32)?.stat()?))).sum()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        for child in &mut self.children {
            _ = child.kill();
            _ = child.wait();
        }
    }
}
