//! Who this node is: its ID, its disk and its cluster, as the log's head has them.

use std::io;

use tokio::sync::watch;

use crate::format::{Identity, Vote};
use crate::partition::Submitter;
use crate::replication::Resources;

#[derive(Clone)]
pub struct OwnIdentity(watch::Sender<Identity>);

impl OwnIdentity {
    /// Gives the directory a disk ID unless it has one, and the node a submitter for this start.
    pub fn load(resources: &Resources, node_id: u64) -> io::Result<(Self, Submitter)> {
        resources.log.with(|log| {
            let identity = match log.head().identity.filter(|it| it.node_id == node_id) {
                Some(known) => known,
                None => {
                    let new = Identity { node_id, disk: random_id(), cluster: 0 };
                    log.change_head(|head| head.identity = Some(new))?;
                    new
                }
            };
            // Each start begins a new segment.
            let submitter = Submitter::new(identity.disk, log.head().last_segment);
            Ok((Self(watch::Sender::new(identity)), submitter))
        })
    }

    pub fn get(&self) -> Identity {
        *self.0.borrow()
    }

    /// Resolves once the node is part of a cluster.
    pub async fn joined(&self) {
        _ = self.0.subscribe().wait_for(|it| it.cluster != 0).await;
    }

    /// Does nothing if the node is in a cluster already. It blocks.
    pub fn join(&self, resources: &Resources, cluster: u64, vote: Option<Vote>) -> io::Result<()> {
        resources.log.with(|log| {
            if self.get().cluster == 0 {
                let identity = Identity { cluster, ..self.get() };
                log.change_head(|head| {
                    head.identity = Some(identity);
                    head.vote = vote;
                })?;
                self.0.send_replace(identity);
            }
            Ok(())
        })
    }
}

/// Never 0.
pub fn random_id() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()).max(1)
}
