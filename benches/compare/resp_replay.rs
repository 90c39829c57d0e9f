//! A replay over RESP that parses in place. The usual client takes three times as long as the server to
//! parse an entry, and would be what is measured.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::store::{Handler, REPLAY_ENTRIES};

/// The lines of a reply before its first entry, and those of an entry with one field.
const HEAD_LINES: usize = 5;
const ENTRY_LINES: usize = 8;
const ID_LINE: usize = 2;

/// No value may have a line break.
pub async fn replay(address: SocketAddr, key: &str, handle: Handler<'_>) -> Result<()> {
    let mut socket = BufReader::with_capacity(1 << 20, TcpStream::connect(address).await?);
    socket.get_ref().set_nodelay(true)?;
    let mut after = b"0".to_vec();
    let mut line = Vec::new();
    loop {
        let read =
            format!("XREAD COUNT {REPLAY_ENTRIES} STREAMS {key} {}\r\n", str::from_utf8(&after)?);
        socket.write_all(read.as_bytes()).await?;
        for _ in 0..HEAD_LINES {
            next_line(&mut socket, &mut line).await?;
        }
        let entries: usize =
            str::from_utf8(&line[1..])?.parse().context("the reply has no entries")?;
        for number in 0..entries * ENTRY_LINES {
            next_line(&mut socket, &mut line).await?;
            match number % ENTRY_LINES {
                ID_LINE => after.clone_from(&line),
                place if place == ENTRY_LINES - 1 && !handle(&line) => return Ok(()),
                _ => {}
            }
        }
    }
}

async fn next_line(socket: &mut BufReader<TcpStream>, line: &mut Vec<u8>) -> Result<()> {
    line.clear();
    socket.read_until(b'\n', line).await?;
    ensure!(
        line.ends_with(b"\r\n") && !line.starts_with(b"-") && line != b"*-1\r\n",
        "the replay ended"
    );
    line.truncate(line.len() - 2);
    Ok(())
}
