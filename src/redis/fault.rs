//! Errors as Redis clients expect them: a code, and then a message.
//!
//! Programs match on a few of Redis's phrases as if they were codes, so those are part of the
//! protocol. They are all here. Every other message is the one that gRPC callers get.

use std::fmt::{self, Display};

use crate::api::{Error, Reason};

pub type Result<T, E = Fault> = std::result::Result<T, E>;

/// One line, which starts with its code.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Fault(String);

impl Fault {
    pub fn coded(code: &str, message: impl Display) -> Self {
        Self(format!("{code} {message}").replace(char::is_control, " "))
    }

    pub fn err(message: impl Display) -> Self {
        Self::coded("ERR", message)
    }

    pub(super) fn syntax(cause: impl Display) -> Self {
        Self::err(format_args!("syntax error: {cause}"))
    }

    pub(super) fn unexpected(word: &[u8]) -> Self {
        Self::syntax(format_args!("{} was not expected here", Shown(word)))
    }

    pub(super) fn not_offered(kind: &str, word: &[u8]) -> Self {
        Self::err(format_args!(
            "unknown {kind} {}: it is not offered. Fourfold has bitmaps, HyperLogLogs, geo sets and streams",
            Shown(word)
        ))
    }

    pub(super) fn arity(command: &str) -> Self {
        let command = command.to_lowercase().replace(' ', "|");
        Self::err(format_args!("wrong number of arguments for '{command}' command"))
    }

    pub(super) fn not_an_integer() -> Self {
        Self::err("value is not an integer or out of range")
    }

    pub(super) fn not_a_float() -> Self {
        Self::err("value is not a valid float")
    }

    pub(super) fn not_an_id() -> Self {
        Self::err("Invalid stream ID specified as stream command argument")
    }

    pub(super) fn not_a_position(longitude: f64, latitude: f64) -> Self {
        Self::err(format_args!("invalid longitude,latitude pair {longitude:.6},{latitude:.6}"))
    }

    pub(super) fn expire_time() -> Self {
        Self::err("invalid expire time")
    }

    pub(super) fn cut_short() -> Self {
        Self::err("the reply is too large; ask for less at a time, as with COUNT or a range")
    }

    pub(super) fn too_many_clients(error: &Error) -> Self {
        Self::err(format_args!("max number of clients reached: {error}"))
    }

    pub(super) fn of_xadd(error: Error) -> Self {
        match error.reason {
            Reason::IdTooSmall if !error.message.contains("exhausted") => Self::err(
                "The ID specified in XADD is equal or smaller than the target stream top item",
            ),
            _ => error.into(),
        }
    }

    pub(super) fn of_xgroup(error: Error) -> Self {
        match error.reason {
            Reason::NoSuchKey => Self::err(
                "The XGROUP subcommand requires the key to exist. MKSTREAM has CREATE make it",
            ),
            _ => error.into(),
        }
    }
}

impl From<Error> for Fault {
    fn from(Error { reason, message }: Error) -> Self {
        let code = reason.name();
        match reason {
            Reason::InvalidArgument | Reason::TooLarge | Reason::IdTooSmall => Self::err(message),
            Reason::Unauthenticated => {
                Self::coded("NOAUTH", format_args!("Authentication required: {message}"))
            }
            Reason::NoQuorum => Self::coded("CLUSTERDOWN", message),
            Reason::PermissionDenied => Self::coded("NOPERM", message),
            Reason::NoSuchKey => Self::err("no such key"),
            Reason::NoSuchMember => Self::err("could not decode requested zset member"),
            Reason::BusyGroup => Self::coded(code, "Consumer Group name already exists"),
            Reason::NoGroup => Self::coded(code, message.replacen("no such", "No such", 1)),
            Reason::WrongType => Self::coded(
                code,
                format_args!("Operation against a key holding the wrong kind of value: {message}"),
            ),
            Reason::OutOfMemory => {
                Self::coded(code, format_args!("command not allowed: {message}"))
            }
            _ => Self::coded(code, message),
        }
    }
}

/// A user's word inside a message: escaped, and short whatever its length.
pub(super) struct Shown<'a>(pub &'a [u8]);

impl Display for Shown<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shown, rest) = self.0.split_at(self.0.len().min(64));
        write!(formatter, "'{}{}'", shown.escape_ascii(), if rest.is_empty() { "" } else { "..." })
    }
}
