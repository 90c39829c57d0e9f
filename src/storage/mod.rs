//! Bytes on disk: the log, and the rows and blocks that make up a checkpoint.
//!
//! Unreadable is never treated as absent. Every error names its file.

pub mod blocks;
mod data_dir;
mod files;
pub mod log;
mod row_key;
mod rows;
mod salvage;
pub mod snapshot;
mod verify;

pub use data_dir::{DataDir, check_format};
pub use files::seal;
pub use row_key::{RowKey, Table};
pub use rows::{RowBatch, Rows};
pub use salvage::salvage;
pub use verify::{Census, restore, verify};
