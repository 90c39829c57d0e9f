//! How the import of one key can end.

use crate::api::{self, Reason};

pub enum Outcome {
    Copied,
    /// From an earlier run, and with the same counts as its source.
    Kept,
    /// It expired or was deleted in Redis meanwhile.
    Gone,
}

pub enum Setback {
    /// Fourfold cannot hold this key.
    Skipped(String),
    /// Another run may succeed.
    Failed(String),
    /// Another node of the cluster has it.
    Moved,
    /// No other key would fare better.
    Fatal(anyhow::Error),
}

impl From<redis::RedisError> for Setback {
    fn from(error: redis::RedisError) -> Self {
        if error.is_io_error() {
            return Self::Fatal(anyhow::Error::msg(error.to_string()).context("lost Redis"));
        }
        match error.code() {
            Some("MOVED" | "ASK") => Self::Moved,
            Some("CLUSTERDOWN" | "MASTERDOWN" | "LOADING") => {
                Self::Fatal(anyhow::anyhow!("Redis said: {error}"))
            }
            _ => Self::Failed(format!("Redis said: {error}")),
        }
    }
}

impl From<api::Error> for Setback {
    fn from(error: api::Error) -> Self {
        match error.reason {
            Reason::TooLarge | Reason::InvalidArgument => Self::Skipped(error.message),
            Reason::WrongType | Reason::NoSuchKey | Reason::IdTooSmall => {
                Self::Failed(error.message)
            }
            _ => Self::Fatal(anyhow::Error::new(error).context("Fourfold took no more")),
        }
    }
}
