//! Bytes on disk: the log, and the rows, blocks and replies that make up a checkpoint.
//!
//! Unreadable is never treated as absent. Every error names its file.

pub mod blocks;
mod census;
mod checkpoint;
mod data_dir;
mod disk;
mod files;
pub mod log;
mod partitions;
mod privacy;
mod replies;
mod row_key;
mod rows;
mod salvage;
pub mod shortage;
pub mod snapshot;
mod store;
mod verify;
mod write_behind;

pub use census::Census;
pub use checkpoint::{BlocksByNumber, CheckpointFiles, CheckpointWriter, RowScan, SavedReplies};
pub use data_dir::{DataDir, Scratch, check_format, partition_name};
pub use disk::Disk;
pub use files::seal;
pub use privacy::create_files_private;
pub use row_key::{RowKey, Table};
pub use rows::{RowBatch, RowUsage, Rows};
pub use salvage::salvage;
pub use store::{Caches, Outlook, Store};
pub use verify::{Share, restore, verify};
pub use write_behind::write_behind;
