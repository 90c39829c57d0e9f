//! A RESP client that keeps every distinction that the wire makes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

#[derive(Clone, Eq, Ord, PartialEq, PartialOrd)]
pub enum Frame {
    /// Its type byte, and its text. RESP2's nils are "$-1" and "*-1".
    Line(char, String),
    Bulk(Vec<u8>),
    /// An array or a map.
    List(char, Vec<Frame>),
}

impl Frame {
    /// In the shape of the transcripts.
    pub fn json(&self) -> Value {
        match self {
            Self::Line('$' | '*' | '_', _) => Value::Null,
            Self::Line(':', number) => json!(number.parse::<i64>().unwrap()),
            Self::Line('-', error) => json!({ "error": error }),
            Self::Line(_, text) => json!(text),
            Self::Bulk(bytes) => match str::from_utf8(bytes) {
                Ok(text) => json!(text),
                Err(_) => json!({ "base64": BASE64_STANDARD.encode(bytes) }),
            },
            Self::List(_, items) => items.iter().map(Self::json).collect(),
        }
    }
}

impl std::fmt::Debug for Frame {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Line(kind, text) => write!(formatter, "{kind}{text}"),
            Self::Bulk(bytes) => write!(formatter, "\"{}\"", bytes.escape_ascii()),
            Self::List(kind, items) => write!(formatter, "{kind}{items:?}"),
        }
    }
}

pub struct Resp(BufReader<TcpStream>);

impl Resp {
    pub fn connect(address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(super::PATIENCE)).unwrap();
        socket.set_write_timeout(Some(super::PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        Self(BufReader::new(socket))
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.0.get_mut().write_all(bytes).unwrap();
    }

    pub fn send_all<'a>(&mut self, commands: impl IntoIterator<Item = &'a Vec<Vec<u8>>>) {
        let mut bytes = Vec::new();
        for words in commands {
            write!(bytes, "*{}\r\n", words.len()).unwrap();
            for word in words {
                write!(bytes, "${}\r\n", word.len()).unwrap();
                bytes.extend(word.iter().chain(b"\r\n"));
            }
        }
        self.send_bytes(&bytes);
    }

    /// Sends each line as a command, all in one write. Returns how many there were.
    pub fn send(&mut self, lines: &str) -> usize {
        let split = |line: &str| fourfold::redis::split_line(line.as_bytes()).unwrap();
        let commands: Vec<_> = lines.lines().map(split).filter(|words| !words.is_empty()).collect();
        self.send_all(&commands);
        commands.len()
    }

    pub fn ask(&mut self, line: &str) -> Value {
        self.pipeline(line).remove(0)
    }

    pub fn pipeline(&mut self, lines: &str) -> Vec<Value> {
        (0..self.send(lines)).map(|_| self.read().json()).collect()
    }

    pub fn read(&mut self) -> Frame {
        let mut line = Vec::new();
        assert!(
            self.0.read_until(b'\n', &mut line).unwrap() > 0,
            "the server closed the connection"
        );
        // Redis puts a client's bytes in its errors as they are.
        let mut line = String::from_utf8_lossy(&line).into_owned();
        let kind = line.remove(0);
        let text = line.strip_suffix("\r\n").unwrap();
        match (kind, text.parse::<usize>()) {
            ('$' | '=', Ok(len)) => {
                let mut bytes = vec![0; len + 2];
                self.0.read_exact(&mut bytes).unwrap();
                assert_eq!(bytes.split_off(len), b"\r\n");
                Frame::Bulk(bytes)
            }
            ('*' | '~', Ok(len)) => Frame::List(kind, (0..len).map(|_| self.read()).collect()),
            ('%', Ok(len)) => Frame::List(kind, (0..2 * len).map(|_| self.read()).collect()),
            _ => Frame::Line(kind, text.into()),
        }
    }

    /// The first byte of the next reply.
    pub fn peek(&mut self) -> u8 {
        self.0.fill_buf().unwrap()[0]
    }

    pub fn is_closed(&mut self) -> bool {
        self.0.fill_buf().unwrap().is_empty()
    }

    /// Asks until so many clients are blocked.
    pub fn until_blocked(&mut self, clients: usize) {
        let line = format!("blocked_clients:{clients}\r");
        let started = std::time::Instant::now();
        while !self.ask("INFO clients").as_str().unwrap().contains(&line) {
            assert!(started.elapsed() < super::PATIENCE, "no {line}");
        }
    }
}
