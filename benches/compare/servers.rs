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
    pub address: SocketAddr,
    child: Child,
    directory: TempDir,
}

fn command(contender: Contender, address: SocketAddr, options: &Options) -> Result<Command> {
    let (port, address) = (address.port().to_string(), address.to_string());
    let program = |name: &str, arguments: &[&str]| {
        let mut command = Command::new(name);
        command.args(arguments);
        command
    };
    let redis = |name| {
        let fsync = if options.relaxed { "everysec" } else { "always" };
        program(
            name,
            &[
                "--bind",
                "127.0.0.1",
                "--port",
                &port,
                "--save",
                "",
                "--appendonly",
                "yes",
                "--appendfsync",
                fsync,
            ],
        )
    };
    let fourfold = |listen: &[&str]| {
        let fsync = if options.relaxed { "1s" } else { "always" };
        let mut command =
            program(env!("CARGO_BIN_EXE_fourfold"), &["serve", "--log", "error", "--fsync", fsync]);
        command.args(listen).args(&options.flags);
        command
    };
    Ok(match contender {
        Contender::Fourfold => fourfold(&["--listen", &address]),
        Contender::FourfoldResp => {
            fourfold(&["--listen", "127.0.0.1:0", "--resp-listen", &address])
        }
        Contender::Redis => redis("redis-server"),
        Contender::Valkey => redis("valkey-server"),
        Contender::Nats => program(
            "nats-server",
            &["-a", "127.0.0.1", "-p", &port, "-js", "-sd", ".", "-l", "log"],
        ),
        Contender::Idle => {
            program(&std::env::current_exe()?.to_string_lossy(), &["--serve-idly", &address])
        }
    })
}

impl Server {
    pub async fn start(contender: Contender, options: &Options) -> Result<Self> {
        let directory = TempDir::new()?;
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let mut command = command(contender, address, options)?;
        let child = command.current_dir(&directory).stdout(Stdio::null()).spawn();
        let child = child.with_context(|| format!("cannot start {:?}", command.get_program()))?;
        let mut server = Self { contender, address, child, directory };
        while TcpStream::connect(address).is_err() {
            ensure!(server.child.try_wait()?.is_none(), "{contender:?} has exited");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        if contender == Contender::Nats {
            server.nats().await?.create(STREAM).await?;
        }
        Ok(server)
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
        let patient = redis::AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_connection_timeout(None);
        let client = redis::Client::open(format!("redis://{}", self.address))?;
        let connection = client.get_multiplexed_async_connection_with_config(&patient).await?;
        Ok((0..callers).map(|_| Box::new(Resp(connection.clone())) as _).collect())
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
        Ok(Nats { context, replicas: 1 })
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
