use std::sync::Arc;
use std::thread::JoinHandle;

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::log_store::LogStore;
use super::machine::Machine;
use super::types::Types;
use crate::node::Settings;
use crate::partition::{CheckpointLog, Submitter};
use crate::replication::Resources;
use crate::replication::replica::recover;
use crate::replication::resources::Surroundings;
use crate::storage::DataDir;
use crate::storage::log::Position;

struct Stores;

/// Raft syncs and purges the log by itself.
struct RaftsLog;

impl CheckpointLog for RaftsLog {
    fn make_durable(&self) -> std::io::Result<()> {
        Ok(())
    }

    fn release(&self, _: Position) -> std::io::Result<()> {
        Ok(())
    }
}

struct Running {
    resources: Arc<Resources>,
    checkpoints: Option<JoinHandle<()>>,
    _directory: TempDir,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.resources.checkpointer.close();
        self.checkpoints.take().unwrap().join().unwrap();
        assert_eq!(self.resources.partition.failure(), None);
    }
}

impl StoreBuilder<Types, LogStore, Machine, Running> for Stores {
    async fn build(&self) -> Result<(Running, LogStore, Machine), StorageError<Types>> {
        let directory = TempDir::new().unwrap();
        let options = Settings::new(directory.path().into(), None).replica();
        let data_dir = DataDir::open(directory.path()).unwrap();
        let surroundings = Surroundings {
            disk: data_dir.disk(None).unwrap().into(),
            directory: data_dir,
            births: tokio::sync::mpsc::unbounded_channel().0,
            limits: options.limits,
            meters: <_>::default(),
        };
        let (resources, checkpoints) = recover(&options, surroundings, None).unwrap();
        let checkpoints = resources.spawn("checkpoint", |_| checkpoints.run(&RaftsLog, drop)).ok();
        let log = LogStore::open(resources.clone(), Arc::default()).unwrap();
        let machine =
            Machine::start(resources.clone(), Submitter::new(1, 1).into(), Arc::default()).unwrap();
        Ok((Running { resources, checkpoints, _directory: directory }, log, machine))
    }
}

#[tokio::test]
async fn the_log_and_the_engine_pass_openrafts_own_suite() {
    Suite::test_all(Stores).await.unwrap();
}
