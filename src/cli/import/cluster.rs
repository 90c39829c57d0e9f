//! Which nodes of a Redis Cluster hold the keys of each slot.
//!
//! Each primary is asked about itself, since only it knows which slots are moving to it, and what the
//! others have heard may be old.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, anyhow, bail};
use futures_util::future::join_all;
use redis::{FromRedisValue, Value, cmd};

use super::source::Source;
use crate::engine::SLOTS;

pub type Slots = BTreeSet<u16>;

pub fn all_slots() -> Slots {
    (0..SLOTS as u16).collect()
}

/// The primaries, in the order of their first slots.
pub struct Layout(pub Vec<Primary>);

pub struct Primary {
    pub source: Source,
    pub node: Node,
}

/// A line of CLUSTER NODES.
#[derive(Debug, Default, PartialEq)]
pub struct Node {
    id: String,
    ip: String,
    port: u16,
    hostname: Option<String>,
    flags: Vec<String>,
    /// It rises when the node takes a slot, which shows one that has left and come back.
    epoch: u64,
    pub owned: Slots,
    pub importing: Slots,
    migrating: Slots,
}

impl Node {
    fn parse(line: &str) -> Option<Self> {
        let words = Vec::from_iter(line.split_whitespace());
        let ([id, address, flags, _, _, _, epoch, _], slots) = words.split_first_chunk()?;
        let mut names = address.split(',');
        let (ip, port) = names.next()?.split('@').next()?.rsplit_once(':')?;
        let mut node = Self {
            id: (*id).into(),
            ip: ip.into(),
            port: port.parse().ok()?,
            hostname: names.next().filter(|it| !it.is_empty()).map(String::from),
            flags: flags.split(',').map(String::from).collect(),
            epoch: epoch.parse().ok()?,
            ..Self::default()
        };
        for word in slots {
            let word = word.trim_start_matches('[');
            if let Some((slot, _)) = word.split_once("-<-") {
                node.importing.insert(slot.parse().ok()?);
            } else if let Some((slot, _)) = word.split_once("->-") {
                node.migrating.insert(slot.parse().ok()?);
            } else {
                let (first, last) = word.split_once('-').unwrap_or((word, word));
                node.owned.extend(first.parse::<u16>().ok()?..=last.parse().ok()?);
            }
        }
        Some(node)
    }

    fn is(&self, flag: &str) -> bool {
        self.flags.iter().any(|it| it == flag)
    }

    /// A primary that was replaced stays in the list, with no slots.
    fn may_hold_keys(&self) -> bool {
        self.is("master") && !(self.owned.is_empty() && (self.is("fail") || self.is("noaddr")))
    }
}

async fn ask_cluster<T: FromRedisValue>(source: &Source, subcommand: &str) -> anyhow::Result<T> {
    let reply = source.ask(cmd("CLUSTER").arg(subcommand)).await;
    reply.map_err(|error| anyhow!("CLUSTER {subcommand} failed at {}: {error}", source.address()))
}

async fn nodes(source: &Source) -> anyhow::Result<Vec<Node>> {
    let text: String = ask_cluster(source, "NODES").await?;
    let parse = |line| Node::parse(line).with_context(|| format!("CLUSTER NODES gave {line:?}"));
    text.lines().map(parse).collect()
}

/// Where the cluster tells clients to call each primary that has slots, by its ID. That may be a
/// name, which its certificate then has.
async fn endpoints(seed: &Source) -> anyhow::Result<BTreeMap<String, (String, u16)>> {
    let ranges: Vec<Vec<Value>> = ask_cluster(seed, "SLOTS").await?;
    let endpoint = |range: &Vec<Value>| {
        let [host, port, id] = range.get(2)?.as_sequence()?.first_chunk()?;
        let host = Option::<String>::from_redis_value_ref(host).ok()?.unwrap_or_default();
        let port = u16::from_redis_value_ref(port).ok()?;
        Some((String::from_redis_value_ref(id).ok()?, (host, port)))
    };
    Ok(ranges.iter().filter_map(endpoint).collect())
}

impl Primary {
    async fn read(seed: &Source, heard: &Node, host: &str, port: u16) -> anyhow::Result<Self> {
        let source = if heard.is("myself") {
            seed.clone()
        } else {
            seed.connect_to_peer(host, port).await?
        };
        let own = nodes(&source).await?.into_iter().find(|it| it.is("myself") && it.id == heard.id);
        let node = own.with_context(|| format!("{} is not node {}", source.address(), heard.id))?;
        Ok(Self { source, node })
    }
}

impl Layout {
    /// Fails if a primary that may have keys cannot be asked.
    pub async fn read(seed: &Source) -> anyhow::Result<Self> {
        let heard = nodes(seed).await?;
        let endpoints = endpoints(seed).await?;
        let answers = heard.iter().filter(|node| node.may_hold_keys()).map(|node| {
            let (host, port) = match endpoints.get(&node.id) {
                Some((host, port)) => (host, *port),
                None => (node.hostname.as_ref().unwrap_or(&node.ip), node.port),
            };
            Primary::read(seed, node, host, port)
        });
        let mut layout = Self(Vec::new());
        let mut errors = Vec::new();
        for answer in join_all(answers).await {
            match answer {
                Ok(primary) => layout.0.push(primary),
                Err(error) => errors.push(error.to_string()),
            }
        }
        layout.0.sort_by_key(|it| (it.node.owned.first().copied(), it.node.id.clone()));
        let missing = all_slots().into_iter().filter(|&slot| !layout.covers(slot)).count();
        if missing > 0 && !errors.is_empty() {
            bail!("the keys of {missing} slots are out of reach: {}", errors.join("; "));
        }
        Ok(layout)
    }

    /// Whether a read of this slot, from its owner and then from any node that imports it, has met
    /// every key. `self` is from before that read.
    pub fn held_still(&self, after: &Self, slot: u16) -> bool {
        self.covers(slot) && self.holders(slot) == after.holders(slot)
    }

    pub fn is_imported(&self, slot: u16) -> bool {
        self.nodes().any(|node| node.importing.contains(&slot))
    }

    /// Whether every node that has keys of this slot is here.
    pub fn covers(&self, slot: u16) -> bool {
        let is_owner = |node: &&Node| node.owned.contains(&slot);
        let has_all = |owner: &Node| !owner.migrating.contains(&slot) || self.is_imported(slot);
        self.nodes().filter(is_owner).any(has_all)
    }

    fn holders(&self, slot: u16) -> BTreeSet<(&str, u64, bool)> {
        let holds = |node: &&Node| node.owned.contains(&slot) || node.importing.contains(&slot);
        self.nodes().filter(holds).map(|it| (&*it.id, it.epoch, it.owned.contains(&slot))).collect()
    }

    fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.0.iter().map(|primary| &primary.node)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_gives_its_address_and_slots() {
        let line =
            "a1 ::1:7000@17000,one.test myself,master - 0 0 4 connected 0-2 9 [2->-b2] [5-<-c3]";
        let expected = Node {
            id: "a1".into(),
            ip: "::1".into(),
            port: 7000,
            hostname: Some("one.test".into()),
            flags: vec!["myself".into(), "master".into()],
            epoch: 4,
            owned: [0, 1, 2, 9].into(),
            importing: [5].into(),
            migrating: [2].into(),
        };
        assert_eq!(Node::parse(line), Some(expected));
        let gone = Node::parse("b2 :0@0 master,fail,noaddr - 1 1 2 disconnected").unwrap();
        assert!(!gone.may_hold_keys());
        assert_eq!(Node::parse("b2 :0@0 master"), None);
    }
}
