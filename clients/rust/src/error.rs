//! The error of every call, and which errors are worth another try.

use std::error::Error as StdError;
use std::sync::Arc;
use std::{fmt, iter};

use tonic::{Code, ConnectError, Status};
use tonic_types::StatusExt;

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed call: a gRPC status, and the server's reason if it gave one.
#[derive(Clone, Debug)]
pub struct Error {
    status: Arc<Status>,
    reason: Option<String>,
}

impl Error {
    /// The gRPC code.
    pub fn code(&self) -> Code {
        self.status.code()
    }

    /// What went wrong, for people.
    pub fn message(&self) -> &str {
        self.status.message()
    }

    /// The stable reason, such as `WRONGTYPE`. There is none if the error did not come from the
    /// server, and a write's outcome may then be unknown.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// The status, with its metadata and details.
    pub fn status(&self) -> &Status {
        &self.status
    }

    pub(crate) fn is_transient(&self) -> bool {
        self.is_node_failure() || matches!(self.reason(), Some("OVERLOADED" | "OUTCOME_UNKNOWN"))
    }

    /// Whether another address may do better.
    pub(crate) fn is_node_failure(&self) -> bool {
        self.code() == Code::Unavailable || self.is_transport()
    }

    /// Whether a call that has used up its retries or its time may yet succeed later.
    pub(crate) fn is_outage(&self) -> bool {
        self.is_transient() || self.code() == Code::DeadlineExceeded
    }

    /// tonic gives a broken connection one of several codes, by the moment at which it broke.
    pub(crate) fn is_transport(&self) -> bool {
        use Code::{Cancelled, Internal, Unavailable, Unknown};
        self.reason.is_none() && matches!(self.code(), Cancelled | Internal | Unavailable | Unknown)
    }

    pub(crate) fn is_failure_to_connect(&self) -> bool {
        self.causes().any(|cause| cause.is::<ConnectError>())
    }

    fn causes(&self) -> impl Iterator<Item = &(dyn StdError + 'static)> {
        iter::successors(self.source(), |&cause| cause.source())
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let info = status.get_details_error_info().filter(|info| info.domain == "fourfold");
        Self { reason: info.map(|info| info.reason), status: Arc::new(status) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.reason() {
            Some(reason) => write!(f, "{reason}: {}", self.message())?,
            None => write!(f, "{:?}: {}", self.code(), self.message())?,
        }
        // The transport's own messages are as vague as "tcp connect error".
        match self.causes().last().map(ToString::to_string) {
            Some(cause) if !self.message().contains(&cause) => write!(f, " ({cause})"),
            _ => Ok(()),
        }
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.status.source()
    }
}
