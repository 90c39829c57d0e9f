//! Starting each server, and asking the kernel what it has used.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use procfs::process::Process;
use tempfile::TempDir;
use tonic::transport::Channel;

use crate::Options;
use crate::grpc::Grpc;
use crate::resp::Resp;
use crate::store::Store;

#[derive(Clone, Copy, Debug, Eq, PartialEq, clap::ValueEnum)]
pub enum Contender {
    Fourfold,
    Redis,
    Valkey,
}

pub struct Server {
    pub contender: Contender,
    address: SocketAddr,
    child: Child,
    directory: TempDir,
}

impl Server {
    pub async fn start(contender: Contender, options: &Options) -> Result<Self> {
        let directory = TempDir::new()?;
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let redis = |program: &str| {
            let mut command = Command::new(program);
            command.args(["--bind", "127.0.0.1", "--port", &address.port().to_string()]);
            command.args(["--save", "", "--appendonly", "yes", "--appendfsync"]);
            command.arg(if options.relaxed { "everysec" } else { "always" });
            command
        };
        let mut command = match contender {
            Contender::Redis => redis("redis-server"),
            Contender::Valkey => redis("valkey-server"),
            Contender::Fourfold => {
                let mut command = Command::new(env!("CARGO_BIN_EXE_fourfold"));
                command.args([
                    "serve",
                    "--log",
                    "error",
                    "--listen",
                    &address.to_string(),
                    "--fsync",
                ]);
                command.arg(if options.relaxed { "1s" } else { "always" }).args(&options.flags);
                command
            }
        };
        let child = command.current_dir(&directory).stdout(Stdio::null()).spawn();
        let child = child.with_context(|| format!("cannot start {:?}", command.get_program()))?;
        let mut server = Self { contender, address, child, directory };
        while TcpStream::connect(address).is_err() {
            ensure!(server.child.try_wait()?.is_none(), "{contender:?} has exited");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(server)
    }

    pub async fn connect(&self) -> Result<Box<dyn Store>> {
        Ok(self.connect_many(1).await?.remove(0))
    }

    /// Callers that share one connection, which both protocols serve best.
    pub async fn connect_many(&self, callers: usize) -> Result<Vec<Box<dyn Store>>> {
        let address = self.address;
        if self.contender == Contender::Fourfold {
            let channel = Channel::from_shared(format!("http://{address}"))?.connect().await?;
            return Ok((0..callers).map(|_| Box::new(Grpc(channel.clone())) as _).collect());
        }
        let patient = redis::AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_connection_timeout(None);
        let client = redis::Client::open(format!("redis://{address}"))?;
        let connection = client.get_multiplexed_async_connection_with_config(&patient).await?;
        Ok((0..callers).map(|_| Box::new(Resp(connection.clone())) as _).collect())
    }

    pub async fn settle(&self) -> Result<()> {
        self.connect().await?.settle().await
    }

    /// Includes the children that Redis forks to rewrite its log.
    pub fn cpu_time(&self) -> Result<Duration> {
        let stat = self.process()?.stat()?;
        let ticks = stat.utime + stat.stime + (stat.cutime + stat.cstime) as u64;
        Ok(Duration::from_secs_f64(ticks as f64 / procfs::ticks_per_second() as f64))
    }

    pub fn resident_bytes(&self) -> Result<u64> {
        Ok(self.process()?.stat()?.rss * procfs::page_size())
    }

    pub fn disk_bytes(&self) -> u64 {
        let files = walkdir::WalkDir::new(&self.directory).into_iter().flatten();
        files
            .flat_map(|file| file.path().metadata())
            .map(|it| 512 * std::os::unix::fs::MetadataExt::blocks(&it))
            .sum()
    }

    fn process(&self) -> Result<Process> {
        Ok(Process::new(self.child.id() as i32)?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
