//! The command line of each node of each server.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::Command;

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use crate::Options;
use crate::servers::Contender;

pub struct Ports {
    pub client: SocketAddr,
    /// Only ours has two protocols.
    pub resp: SocketAddr,
    peer: SocketAddr,
}

impl Ports {
    pub fn free(nodes: usize) -> Result<Vec<Self>> {
        let held: Vec<_> =
            (0..3 * nodes).map(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).try_collect()?;
        held.iter()
            .tuples()
            .map(|(client, resp, peer)| {
                Ok(Self {
                    client: client.local_addr()?,
                    resp: resp.local_addr()?,
                    peer: peer.local_addr()?,
                })
            })
            .collect()
    }
}

pub fn command(
    contender: Contender,
    node: usize,
    all: &[Ports],
    options: &Options,
) -> Result<Command> {
    let Ports { client, resp, peer } = &all[node];
    let port = all[node].client.port();
    let fsync = |relaxed| if options.relaxed { relaxed } else { "always" };
    let fourfold = |program| {
        let listen = format!("--listen {client} --resp-listen {resp}");
        let initial = (1..).zip(all).map(|(id, it)| format!("{id}={}", it.peer)).join(",");
        (
            program,
            format!("serve --log error --fsync {} {listen} {}", fsync("1s"), options.flags),
            format!("--node-id {} --peer-listen {peer} --initial-cluster {initial}", node + 1),
        )
    };
    let redis = |program: &str| {
        let follow = if node > 0 {
            format!("--replicaof 127.0.0.1 {}", all[0].client.port())
        } else {
            String::new()
        };
        (
            program.into(),
            format!(
                "--bind 127.0.0.1 --port {port} --save --appendonly yes --appendfsync {}",
                fsync("everysec")
            ),
            format!("--repl-diskless-sync-delay 0 {follow}"),
        )
    };
    let (program, always, together) = match contender {
        Contender::Fourfold | Contender::FourfoldResp => {
            fourfold(env!("CARGO_BIN_EXE_fourfold").into())
        }
        Contender::Other => fourfold(options.other.clone().context("--other is needed")?),
        Contender::Disk => bail!("the disk has no program"),
        Contender::Redis => redis("redis-server"),
        Contender::Valkey => redis("valkey-server"),
        Contender::Nats => {
            let routes = all.iter().map(|it| format!("nats://{}", it.peer)).join(",");
            (
                "nats-server".into(),
                format!("-a 127.0.0.1 -p {port} -js -sd . -l log"),
                format!(
                    "-n node{node} --cluster_name bench --cluster nats://{peer} --routes {routes}"
                ),
            )
        }
        Contender::Idle => {
            (std::env::current_exe()?, format!("--serve-idly {client}"), String::new())
        }
    };
    let mut command = Command::new(program);
    command
        .args(always.split_whitespace())
        .args(together.split_whitespace().filter(|_| all.len() > 1));
    Ok(command)
}
