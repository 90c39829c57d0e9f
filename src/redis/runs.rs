//! A pipeline that is all plain XADDs, or all PFADDs, to one key. It runs as one request.
//!
//! A run leaves its input unconsumed until it has succeeded. If it is refused, nothing has changed, and the
//! session takes the same commands one by one, so each gets the error that is its own.

use bytes::BytesMut;

use super::commands::stream::write::new_entry;
use super::words::Words;
use super::{FrameParser, Protocol, Value};
use crate::api::reply::Response;
use crate::api::*;

/// Less input than this is too few commands to gain by it.
const BYTES_MIN: usize = 512;
/// About half a millisecond of parsing.
const BYTES_MAX: usize = 256 << 10;

pub struct Run {
    /// Of the input.
    pub bytes: usize,
    /// For each command, how many items it and those before it have.
    ends: Vec<u32>,
}

enum Request {
    Entries(StreamServiceAddRequest),
    Elements(HyperLogLogServiceAddRequest),
}

impl Request {
    fn start(name: &[u8], key: &[u8]) -> Option<Self> {
        let key = escape(key).into();
        if name.eq_ignore_ascii_case(b"XADD") {
            return Some(Self::Entries(StreamServiceAddRequest { key, ..Default::default() }));
        }
        let add = HyperLogLogServiceAddRequest { key, list_changes: true, ..Default::default() };
        name.eq_ignore_ascii_case(b"PFADD").then_some(Self::Elements(add))
    }

    /// Returns how many items the command has, or `None` if it is not like the others.
    fn add(&mut self, name: &[u8], key: &[u8], rest: &[&[u8]]) -> Option<usize> {
        let is = |own_name: &str, own_key: &str| {
            name.eq_ignore_ascii_case(own_name.as_bytes()) && *key == *unescape(own_key)
        };
        match self {
            Self::Entries(add) if is("XADD", &add.key) && rest.first()? == b"*" => {
                add.entries.push(new_entry(&mut Words::new("XADD", rest)).ok()?);
                Some(1)
            }
            // With no element, the reply would be whether the key is new.
            Self::Elements(add) if is("PFADD", &add.key) && !rest.is_empty() => {
                rest.iter().for_each(|element| add.elements.push_binary(element));
                Some(rest.len())
            }
            _ => None,
        }
    }
}

impl Run {
    /// The whole commands at the start of `input`, if all are alike, and the request that stands for them.
    pub fn find(input: &[u8], frame_bytes_max: usize) -> Option<(Self, Command)> {
        let input = input.get(..input.len().clamp(BYTES_MIN, BYTES_MAX))?;
        let mut parser = FrameParser::new(frame_bytes_max);
        let mut run = Self { bytes: 0, ends: Vec::new() };
        let mut request = None;
        loop {
            let mut items = None;
            let take = |words: &[&[u8]]| {
                if let [name, key, rest @ ..] = words {
                    if request.is_none() {
                        request = Request::start(name, key);
                    }
                    items = request.as_mut().and_then(|it| it.add(name, key, rest));
                }
            };
            let Some(len) = parser.parse(&input[run.bytes..], take).ok()? else { break };
            run.ends.push(run.ends.last().unwrap_or(&0) + items? as u32);
            run.bytes += len;
        }
        let command = match request.filter(|_| run.ends.len() > 1)? {
            Request::Entries(add) => add.into(),
            Request::Elements(add) => add.into(),
        };
        Some((run, command))
    }

    pub fn commands(&self) -> usize {
        self.ends.len()
    }

    /// A reply for each command.
    pub fn encode(&self, outcome: Result<Response>, protocol: Protocol, to: &mut BytesMut) {
        match outcome {
            Ok(Response::StreamAdd(added)) => {
                added.ids.into_iter().for_each(|id| Value::from(id).encode(protocol, to));
            }
            Ok(Response::HyperloglogAdd(added)) => {
                let mut changes = &added.changes[..];
                for &end in &self.ends {
                    let own = changes.iter().take_while(|&&place| place < end).count();
                    changes = &changes[own..];
                    Value::from(own > 0).encode(protocol, to);
                }
            }
            Ok(_) => unreachable!("a command has its own kind of response"),
            Err(error) => {
                let fault = Value::Error(error.into());
                self.ends.iter().for_each(|_| fault.clone().encode(protocol, to));
            }
        }
    }
}
