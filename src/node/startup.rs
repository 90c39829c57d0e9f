//! Opening a node, with the tasks that it runs.

use std::io;
use std::sync::Arc;

use super::node::Node;
use super::partitions;
use super::settings::Settings;

impl Node {
    /// Recovers the data, and starts threads that run until `close`. It blocks, and needs a tokio
    /// runtime at hand.
    pub fn open(settings: Settings) -> io::Result<Arc<Self>> {
        let node = Arc::new(Self::new(settings)?);
        tokio::spawn(node.closed.clone().run_until_cancelled_owned(partitions::run(node.clone())));
        Ok(node)
    }
}
