//! The network between nodes, as a proxy that can lose what one node sends to another.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;
use procfs::process::{FDTarget, Process};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// What is lost of the calls that one node makes to another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    Requests,
    Replies,
}

#[derive(Default)]
pub struct Switchboard {
    /// Each running node's process, and where it listens.
    pub nodes: Mutex<HashMap<u64, (u32, SocketAddr)>>,
    /// By caller and callee.
    pub cuts: watch::Sender<HashMap<(u64, u64), Cut>>,
    /// The pairs that have lost something.
    pub losers: watch::Sender<HashSet<(u64, u64)>>,
}

impl Switchboard {
    /// An address that leads to this node, whichever port it has by then.
    pub async fn open_line(self: &Arc<Self>, callee: u64) -> SocketAddr {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let (address, board) = (listener.local_addr().unwrap(), self.clone());
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(board.clone().connect(socket, callee));
            }
        });
        address
    }

    /// The node whose process has the other end.
    fn caller(&self, end: SocketAddr, line: SocketAddr) -> Option<u64> {
        let inode = procfs::net::tcp()
            .ok()?
            .into_iter()
            .find(|it| (it.local_address, it.remote_address) == (end, line))?
            .inode;
        let has_it = |pid: u32| {
            let mut files =
                Process::new(pid as i32).and_then(|it| it.fd()).into_iter().flatten().flatten();
            files.any(|file| matches!(file.target, FDTarget::Socket(it) if it == inode))
        };
        self.nodes.lock().iter().find(|(_, node)| has_it(node.0)).map(|it| *it.0)
    }

    async fn connect(self: Arc<Self>, mut near: TcpStream, callee: u64) -> io::Result<()> {
        let caller =
            self.caller(near.peer_addr()?, near.local_addr()?).ok_or(io::ErrorKind::NotFound)?;
        let target = self.nodes.lock().get(&callee).ok_or(io::ErrorKind::NotFound)?.1;
        let mut far = TcpStream::connect(target).await?;
        near.set_nodelay(true).and(far.set_nodelay(true))?;
        let ((requests, to_caller), (replies, to_callee)) = (near.split(), far.split());
        tokio::select! {
            ended = self.relay(requests, to_callee, (caller, callee), Cut::Requests) => ended,
            ended = self.relay(replies, to_caller, (caller, callee), Cut::Replies) => ended,
        }
    }

    /// A connection that was cut stays silent, and is closed when the cut is mended.
    async fn relay(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        pair: (u64, u64),
        cut: Cut,
    ) -> io::Result<()> {
        let (mut cuts, mut buffer) = (self.cuts.subscribe(), vec![0; 256 << 10]);
        while let len @ 1.. = from.read(&mut buffer).await? {
            if cuts.borrow().get(&pair) == Some(&cut) {
                self.losers.send_modify(|losers| _ = losers.insert(pair));
                break;
            }
            to.write_all(&buffer[..len]).await?;
        }
        _ = cuts.wait_for(|cuts| cuts.get(&pair) != Some(&cut)).await;
        Ok(())
    }
}
