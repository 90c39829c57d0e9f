use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::types::Types;
use super::{LogStore, Machine};
use crate::node::{OpenNode, Settings};

struct Nodes;

struct Running {
    node: Option<OpenNode>,
    _directory: TempDir,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.node.take().unwrap().close().unwrap();
    }
}

impl StoreBuilder<Types, LogStore, Machine, Running> for Nodes {
    async fn build(&self) -> Result<(Running, LogStore, Machine), StorageError<Types>> {
        let directory = TempDir::new().unwrap();
        let open = OpenNode::open(Settings {
            node_id: Some(1),
            ..Settings::new(directory.path().into(), None)
        })
        .unwrap();
        let (log, machine) = (
            LogStore::open(open.node().clone()).unwrap(),
            Machine::start(open.node().clone()).unwrap(),
        );
        Ok((Running { node: Some(open), _directory: directory }, log, machine))
    }
}

#[tokio::test]
async fn the_log_and_the_engine_pass_openrafts_own_suite() {
    Suite::test_all(Nodes).await.unwrap();
}
