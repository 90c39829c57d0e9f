//! Errors as Redis clients expect them: a code, and then a message.
//!
//! Programs match on a few words of Redis's messages as if they were codes, so those are part of the
//! protocol. Such a phrase comes first, and our own explanation after it.

use std::fmt::{self, Display};

use crate::api::{Error, Reason};

pub type Result<T, E = Fault> = std::result::Result<T, E>;

pub(super) const SYNTAX: &str = "syntax error";
pub(super) const NOT_AN_INTEGER: &str = "value is not an integer or out of range";
pub(super) const NOT_A_FLOAT: &str = "value is not a valid float";
pub(super) const NOT_AN_ID: &str = "Invalid stream ID specified as stream command argument";

/// Redis's phrases for what the engine refuses, by a part of the engine's message.
const PHRASES: &[(&str, &str)] = &[
    ("holds no integer", NOT_AN_INTEGER),
    ("holds no number", NOT_A_FLOAT),
    ("would pass 64 bits", "increment or decrement would overflow"),
    ("would not be finite", "increment would produce NaN or Infinity"),
    ("with data at that offset", "string exceeds maximum allowed size"),
    ("end of the field past", "bit offset is not an integer or out of range"),
    ("takes exactly 1", "BITOP NOT must be called with a single source key"),
    ("takes at least 2", "at least two source keys"),
    ("is not a HyperLogLog", "Key is not a valid HyperLogLog string value."),
    ("corrupt HyperLogLog", "Corrupted HLL object detected"),
    ("any needs a limit", "the ANY argument requires COUNT argument"),
    ("takes exactly one member", "INCR option supports a single increment-element pair"),
    ("would make the score NaN", "resulting score is not a number (NaN)"),
    ("is the same as key", "source and destination objects are the same"),
    ("must be greater than 0-0", "The ID specified in XADD must be greater than 0-0"),
    ("exhausted its IDs", "The stream has exhausted the last possible ID"),
    ("start excludes the only ID", "invalid start ID for the interval"),
    ("end excludes the only ID", "invalid end ID for the interval"),
    ("smaller than the stream's top", "smaller than the target stream top item"),
    ("smaller than the highest deleted", "smaller than current max_deleted_entry_id"),
    ("smaller than max_deleted_id", "smaller than the provided max_deleted_entry_id"),
    ("smaller than the stream's length", "smaller than the target stream length"),
    ("deduplication_time ", "IDMP-DURATION must be between 1 and 86400"),
    ("deduplication_ids ", "IDMP-MAXSIZE must be between 1 and 10000"),
    ("deduplication.", SYNTAX),
];

/// A user's names are in quotes, and must not be taken for our words.
fn phrase_for(message: &str) -> Option<&'static str> {
    let parts = [message.split('"').next()?, message.rsplit('"').next()?];
    PHRASES.iter().find(|it| parts.iter().any(|part| part.contains(it.0))).map(|it| it.1)
}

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

    pub(super) fn phrased(phrase: impl Display, cause: impl Display) -> Self {
        Self::err(format_args!("{phrase}: {cause}"))
    }

    pub(super) fn syntax(cause: impl Display) -> Self {
        Self::phrased(SYNTAX, cause)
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

    /// Redisson takes "unknown command" as a sign to try another form, and does so without end.
    pub(super) fn script(command: &[u8]) -> Self {
        Self::err(format_args!(
            "scripts are not offered, and so neither is {}. Fourfold has MULTI and WATCH",
            Shown(command)
        ))
    }

    pub(super) fn arity(command: &str) -> Self {
        let command = command.to_lowercase().replace(' ', "|");
        Self::err(format_args!("wrong number of arguments for '{command}' command"))
    }

    pub(super) fn not_an_id() -> Self {
        Self::err(NOT_AN_ID)
    }

    pub(super) fn not_a_position(longitude: f64, latitude: f64) -> Self {
        Self::err(format_args!("invalid longitude,latitude pair {longitude:.6},{latitude:.6}"))
    }

    pub(super) fn expire_time(command: &str) -> Self {
        Self::err(format_args!("invalid expire time in '{}' command", command.to_lowercase()))
    }

    pub(super) fn cut_short() -> Self {
        Self::err("the reply is too large; ask for less at a time, as with COUNT or a range")
    }

    pub(super) fn too_many_clients(error: &Error) -> Self {
        Self::phrased("max number of clients reached", error)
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
        let phrase = || phrase_for(&message);
        let (code, phrase) = match reason {
            Reason::InvalidArgument | Reason::TooLarge | Reason::IdTooSmall => ("ERR", phrase()),
            Reason::InvalidObject => (code, phrase()),
            Reason::WrongType => {
                (code, phrase().or(Some("Operation against a key holding the wrong kind of value")))
            }
            Reason::Unauthenticated => ("NOAUTH", Some("Authentication required")),
            Reason::NoQuorum => ("CLUSTERDOWN", None),
            Reason::PermissionDenied => ("NOPERM", None),
            Reason::OutOfMemory => (code, Some("command not allowed")),
            Reason::NoSuchKey => return Self::err("no such key"),
            Reason::NoSuchMember => return Self::err("could not decode requested zset member"),
            Reason::BusyGroup => return Self::coded(code, "Consumer Group name already exists"),
            _ => (code, None),
        };
        match phrase {
            Some(phrase) => Self::coded(code, format_args!("{phrase}: {message}")),
            None => Self::coded(code, message),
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
