//! Nodes that talk to each other directly, and can each be held to a share of a core.

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;

use anyhow::{Context, Result};
use fourfold::api::*;
use fourfold::grpc::{Dial, Remote};
use itertools::Itertools;
use tempfile::TempDir;

use crate::support::{Process, until};

/// Short, so that a throttled node does not stand still for long.
const PERIOD_US: f64 = 10_000.0;

pub struct Fleet {
    /// The first has ID 1.
    pub remotes: Vec<Remote>,
    processes: Vec<Process>,
    cgroups: Vec<Cgroup>,
    founders: Vec<String>,
    flags: Vec<String>,
    root: TempDir,
}

/// A version 1 `cpu` cgroup beneath this process's own.
struct Cgroup(PathBuf);

impl Cgroup {
    fn hold(process: &Process, cores: f64) -> Result<Self> {
        let own = procfs::process::Process::myself()?.cgroups()?.0;
        let own = own.iter().find(|it| it.controllers.iter().any(|it| it == "cpu"));
        let own = &own.context("this needs version 1 of the cpu cgroup")?.pathname;
        let cgroup = Self(format!("/sys/fs/cgroup/cpu{own}/fourfold-{}", process.id()).into());
        fs::create_dir(&cgroup.0)?;
        fs::write(cgroup.0.join("cpu.cfs_period_us"), PERIOD_US.to_string())?;
        fs::write(cgroup.0.join("cpu.cfs_quota_us"), (PERIOD_US * cores).round().to_string())?;
        fs::write(cgroup.0.join("cgroup.procs"), process.id().to_string())?;
        Ok(cgroup)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        fs::remove_dir(&self.0).expect("its process has ended");
    }
}

impl Fleet {
    pub async fn found(root: TempDir, flags: &[&str]) -> Result<Self> {
        let listeners: Vec<_> = (0..3).map(|_| TcpListener::bind("127.0.0.1:0")).try_collect()?;
        let founders: Vec<_> = listeners
            .into_iter()
            .map(|it| it.local_addr().map(|it| it.to_string()))
            .try_collect()?;
        let flags = flags.iter().map(|&it| it.into()).collect();
        let mut fleet =
            Self { remotes: vec![], processes: vec![], cgroups: vec![], founders, flags, root };
        for _ in 0..3 {
            fleet.start().await?;
        }
        until("a leader", async || {
            fleet.remotes[0].call(KeyServiceCountRequest::default()).await.is_ok()
        })
        .await;
        Ok(fleet)
    }

    async fn start(&mut self) -> Result<()> {
        let id = self.processes.len() + 1;
        let peer = self.founders.get(id - 1).map_or("127.0.0.1:0", String::as_str);
        let mut flags = vec![format!("--node-id={id}"), format!("--peer-listen={peer}")];
        if id <= self.founders.len() {
            let mut members = (1..).zip(&self.founders).map(|(id, at)| format!("{id}={at}"));
            flags.push(format!("--initial-cluster={}", members.join(",")));
        }
        let flags = flags.iter().chain(&self.flags).map(String::as_str).collect_vec();
        let process = Process::serve(&self.root.path().join(id.to_string()), &flags);
        let address = process.address("grpc").to_string();
        self.remotes.push(Remote::connect(&address, &Dial::default()).await?);
        self.processes.push(process);
        Ok(())
    }

    pub async fn grow_to(&mut self, nodes: usize) -> Result<()> {
        for id in self.processes.len() + 1..=nodes {
            self.start().await?;
            let address = self.processes[id - 1].address("peer").to_string();
            let request = AddNodeRequest { node_id: id as u64, address, learner: false };
            let _: AddNodeResponse =
                self.remotes[0].unary("ClusterService/AddNode", request).await?;
        }
        Ok(())
    }

    /// Gives the number of steps.
    pub async fn rebalance(&self, partitions: u32) -> Result<usize> {
        let request = RebalanceRequest { partitions, ..Default::default() };
        let rpc = "ClusterService/Rebalance";
        let mut frames = self.remotes[0].open::<_, RebalanceResponse>(rpc, request).await?;
        let mut steps = 0;
        while let Some(frame) = frames.message().await? {
            steps += usize::from(frame.done.is_some());
        }
        Ok(steps)
    }

    pub fn hold_each_to(&mut self, cores: f64) -> Result<()> {
        for process in &self.processes {
            self.cgroups.push(Cgroup::hold(process, cores)?);
        }
        Ok(())
    }

    /// Empty until the cluster is split.
    pub async fn partitions(&self) -> Result<Vec<Partition>> {
        let list: ListPartitionsResponse = self.remotes[0]
            .unary("ClusterService/ListPartitions", ListPartitionsRequest {})
            .await?;
        Ok(list.partitions)
    }

    /// The most that any node has had resident.
    pub fn peak_memory(&self) -> Result<u64> {
        let peak = |it: &Process| procfs::process::Process::new(it.id() as i32)?.status();
        let peaks: Vec<_> = self.processes.iter().map(peak).try_collect()?;
        Ok(peaks.iter().filter_map(|it| it.vmhwm).max().unwrap_or(0) << 10)
    }
}
