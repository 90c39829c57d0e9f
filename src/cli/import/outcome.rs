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
    /// No other key would fare better.
    Fatal(anyhow::Error),
}

impl From<redis::RedisError> for Setback {
    fn from(error: redis::RedisError) -> Self {
        if error.is_io_error() {
            return Self::Fatal(anyhow::Error::msg(error.to_string()).context("lost Redis"));
        }
        Self::Failed(format!("Redis said: {error}"))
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

pub fn text<'a>(what: &str, bytes: &'a [u8]) -> Result<&'a str, Setback> {
    str::from_utf8(bytes).map_err(|_| Setback::Skipped(format!("{what} is not UTF-8")))
}
