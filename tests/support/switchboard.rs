//! The network between nodes, as a proxy that can lose or delay what one node sends to another.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use procfs::process::{FDTarget, Process};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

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
    /// One way.
    pub delay: Mutex<Duration>,
}

/// A port that leads to a node, until this is dropped.
pub struct Line {
    pub port: u16,
    _accepting: AbortOnDropHandle<()>,
}

impl Switchboard {
    /// An address that leads to this node, whichever port it has by then.
    pub async fn open_line(self: &Arc<Self>, callee: u64) -> Line {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let board = self.clone();
        let accepting = tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(board.clone().connect(socket, callee));
            }
        });
        Line { port, _accepting: AbortOnDropHandle::new(accepting) }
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
        // TCP's handshake would take a round trip.
        let delay = *self.delay.lock();
        arrival(Instant::now() + 2 * delay).await;
        let mut far = TcpStream::connect(target).await?;
        near.set_nodelay(true).and(far.set_nodelay(true))?;
        let (requests, to_caller) = near.split();
        let (replies, to_callee) = far.split();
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
        let (sender, mut on_the_way) = mpsc::channel(64);
        let receive = async move {
            let mut buffer = vec![0; 256 << 10];
            while let len @ 1.. = from.read(&mut buffer).await? {
                if self.cuts.borrow().get(&pair) == Some(&cut) {
                    self.losers.send_modify(|losers| _ = losers.insert(pair));
                    break;
                }
                let due = Instant::now() + *self.delay.lock();
                _ = sender.send((due, buffer[..len].to_vec())).await;
            }
            Ok(())
        };
        let deliver = async {
            while let Some((due, bytes)) = on_the_way.recv().await {
                arrival(due).await;
                to.write_all(&bytes).await?;
            }
            io::Result::Ok(())
        };
        tokio::try_join!(receive, deliver)?;
        _ = self.cuts.subscribe().wait_for(|cuts| cuts.get(&pair) != Some(&cut)).await;
        Ok(())
    }
}

/// A timer would round even no wait up to a millisecond.
async fn arrival(due: Instant) {
    if due > Instant::now() {
        sleep_until(due).await;
    }
}
