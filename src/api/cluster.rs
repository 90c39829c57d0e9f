//! Nodes, partitions and steps, in words.

use std::fmt;

use super::{NodeRole, Partition, PartitionReplica, RebalanceAction, RebalanceStep};

impl Partition {
    /// Such as "0-4095".
    pub fn slots(&self) -> String {
        format!("{}-{}", self.first_slot(), self.last_slot())
    }

    pub fn live_voters(&self) -> usize {
        self.replicas
            .iter()
            .filter(|it| it.is_responsive() && it.role() != NodeRole::Learner)
            .count()
    }
}

/// Such as "2*" for a leader, "4+" for a learner, or "3?" for one that does not answer.
impl fmt::Display for PartitionReplica {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = match self.role() {
            _ if !self.is_responsive() => "?",
            NodeRole::Leader => "*",
            NodeRole::Learner => "+",
            _ => "",
        };
        write!(formatter, "{}{mark}", self.node_id)
    }
}

impl NodeRole {
    /// Such as "leader".
    pub fn word(self) -> String {
        self.as_str_name().trim_start_matches("NODE_ROLE_").to_lowercase()
    }
}

/// Such as "move 0-4095 from node 1 to node 4".
impl fmt::Display for RebalanceStep {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slots = format!("{}-{}", self.first_slot(), self.last_slot());
        match (self.action(), self.from_node_id, self.to_node_id) {
            (RebalanceAction::Unspecified, ..) => write!(formatter, "make a plan"),
            (RebalanceAction::Split, ..) if self.first_slot() == 0 => {
                write!(formatter, "make the first partition")
            }
            (RebalanceAction::Split, ..) => write!(formatter, "split off {slots}"),
            (RebalanceAction::Lead, _, to) => write!(formatter, "have node {to} lead {slots}"),
            (RebalanceAction::Move, 0, to) => write!(formatter, "copy {slots} to node {to}"),
            (RebalanceAction::Move, from, 0) => write!(formatter, "take {slots} off node {from}"),
            (RebalanceAction::Move, from, to) => {
                write!(formatter, "move {slots} from node {from} to node {to}")
            }
        }
    }
}
