//! Every way in which a call can fail.

use std::{fmt, io};

use tonic::Code;

use super::CommandError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! reasons {
    ($($(#[$doc:meta])* $variant:ident $name:literal $code:ident,)*) => {
        /// The stable part of an error. Except where a variant says so, nothing was changed.
        #[derive(Clone, Copy, Debug, Eq, PartialEq)]
        pub enum Reason {
            $($(#[$doc])* $variant,)*
        }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub fn code(self) -> Code {
                match self {
                    $(Self::$variant => Code::$code,)*
                }
            }
        }
    };
}

reasons! {
    InvalidArgument "INVALID_ARGUMENT" InvalidArgument,
    TooLarge "TOO_LARGE" InvalidArgument,
    RequestIdReused "REQUEST_ID_REUSED" InvalidArgument,
    WrongType "WRONGTYPE" FailedPrecondition,
    InvalidObject "INVALIDOBJ" FailedPrecondition,
    IdTooSmall "ID_TOO_SMALL" FailedPrecondition,
    LastIdMismatch "LAST_ID_MISMATCH" FailedPrecondition,
    ConditionFailed "CONDITION_FAILED" Aborted,
    NoSuchKey "NO_SUCH_KEY" NotFound,
    NoSuchMember "NO_SUCH_MEMBER" NotFound,
    NoSuchFence "NO_SUCH_FENCE" NotFound,
    NoGroup "NOGROUP" NotFound,
    BusyGroup "BUSYGROUP" AlreadyExists,
    Unauthenticated "UNAUTHENTICATED" Unauthenticated,
    PermissionDenied "PERMISSION_DENIED" PermissionDenied,
    StreamFull "STREAM_FULL" ResourceExhausted,
    OutOfMemory "OOM" ResourceExhausted,
    DiskFull "DISK_FULL" ResourceExhausted,
    Overloaded "OVERLOADED" ResourceExhausted,
    ShuttingDown "SHUTTING_DOWN" Unavailable,
    NoQuorum "NO_QUORUM" Unavailable,
    NoCluster "NO_CLUSTER" FailedPrecondition,
    BadMembership "BAD_MEMBERSHIP" FailedPrecondition,
    UpgradePending "UPGRADE_PENDING" FailedPrecondition,
    /// The write may have been made. Only a retry with the same request ID is safe.
    OutcomeUnknown "OUTCOME_UNKNOWN" Unknown,
    /// Stored entries could not be read. A delivery that met this leaves them pending.
    Unreadable "UNREADABLE" DataLoss,
    /// The partition does not have the keys. The node finds their owner, so no client sees this.
    Moved "MOVED" Unavailable,
    /// A round has the keys. The node waits for it, so no client sees this.
    Held "HELD" Unavailable,
}

impl Reason {
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|reason| reason.name() == name)
    }

    pub fn is_internal(self) -> bool {
        matches!(self, Self::Moved | Self::Held)
    }

    pub fn error(self, message: impl Into<String>) -> Error {
        Error { reason: self, message: message.into() }
    }
}

#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub reason: Reason,
    pub message: String,
}

impl Error {
    /// `fault` goes on from the field's name: "is required".
    pub fn invalid(field: impl fmt::Display, fault: impl fmt::Display) -> Self {
        Reason::InvalidArgument.error(format!("{field} {fault}"))
    }

    pub fn too_large(
        field: impl fmt::Display,
        found: impl fmt::Display,
        limit: impl fmt::Display,
    ) -> Self {
        Reason::TooLarge.error(format!("{field} has {found}, over the limit of {limit}"))
    }

    pub fn shutting_down() -> Self {
        Reason::ShuttingDown.error("the server is shutting down")
    }

    pub fn no_quorum() -> Self {
        Reason::NoQuorum
            .error("this node has no leader with a majority, or is far behind it; try another")
    }

    pub fn no_cluster() -> Self {
        Reason::NoCluster
            .error("this is a single node; --node-id and --peer-listen make it part of a cluster")
    }

    pub fn moved() -> Self {
        Reason::Moved.error("the keys are in another partition")
    }

    pub fn held() -> Self {
        Reason::Held.error("a call across partitions holds the keys")
    }

    /// `cause` is what happened during the write: "the server failed".
    pub fn outcome_unknown(cause: &str) -> Self {
        Reason::OutcomeUnknown
            .error(format!("{cause} during the write, which may or may not have been made"))
    }

    /// For an error about a field, names the message that has the field.
    pub fn within(self, parent: impl fmt::Display) -> Self {
        self.reason.error(format!("{parent}.{}", self.message))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Reason::Unreadable.error(error.to_string())
    }
}

impl From<Error> for CommandError {
    fn from(error: Error) -> Self {
        Self {
            code: error.reason.code().into(),
            reason: error.reason.name().into(),
            message: error.message,
        }
    }
}

impl From<CommandError> for Error {
    fn from(error: CommandError) -> Self {
        Reason::from_name(&error.reason).unwrap_or(Reason::OutcomeUnknown).error(error.message)
    }
}

/// A user's text inside a message: escaped, and short whatever its length.
pub struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shown, rest) = self.0.split_at(self.0.floor_char_boundary(64));
        write!(formatter, "{shown:?}{}", if rest.is_empty() { "" } else { "..." })
    }
}
